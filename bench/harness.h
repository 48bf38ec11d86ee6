#pragma once

// What the benchmark programs share. Each measures one cell of the table, and is run as
//   PROGRAM WORKLOAD [variant=NAME] [bytes=N] [workers=N] [seconds=S]
// It prints its figures with report(), and exits non-zero if any result was wrong.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Word = std::uint32_t;

struct Cell {
  std::string workload;
  std::string variant;
  std::size_t bytes = 0;
  int workers = 2;
  Seconds seconds{0.2};

  std::size_t words() const { return bytes / sizeof(Word); }
};

/// Parses the command line and runs `body`. Returns the exit code, having printed any exception.
int run_cell(int argc, char** argv, const std::function<void(const Cell&)>& body);

/// Prints "metric NAME VALUE" for the driver.
void report(std::string_view name, double value);

/// Throws, saying that `what` is wrong, unless `correct`.
void check(bool correct, const char* what);

double percentile(std::vector<double> samples, double fraction);

template <class Action>
double seconds_of(const Action& action) {
  const auto start = Clock::now();
  action();
  return Seconds(Clock::now() - start).count();
}

/// Fills an array with a pattern that depends on `seed`, and asks checksum() to read all of it.
void fill_array(std::span<Word> array, Word seed);

/// What a server answers to an array. The array's first word is the step between the words that count:
/// untimed calls check every word, and timed ones a sample, so that the figure is the transfer's and not the
/// check's.
Word checksum(std::span<const Word> array);

/// One of the two arrays that a server hands out in turn, so that a stale result is noticed.
std::span<const Word> result_array(const Cell& cell, int which);

/// One system's calls. A system leaves out those that the driver never asks of it.
class Client {
 public:
  virtual ~Client() = default;

  virtual int add(int a, int b) = 0;

  /// Issues add(a, i) for every index i of `sums`, then waits for them all.
  virtual void add_many(int a, std::span<int> sums);

  /// The memory that put() sends. A system that must send from its own storage is spared a copy.
  virtual std::span<Word> make_argument(std::size_t words);

  /// Returns the server's checksum() of the argument.
  virtual Word put(std::span<const Word> argument) = 0;

  /// Returns the server's result_array(), valid until the next call.
  virtual std::span<const Word> get(int which) = 0;

 private:
  std::vector<Word> argument_;
};

/// Runs round_trip, pipelined, paced, argument or result. Calls `ready` between warming up and timing.
void measure(
    Client& client, const Cell& cell, const std::function<void()>& ready = [] {});

/// Runs all_reduce. `sum` replaces an array of floats with the sum of every worker's.
void measure_all_reduce(const Cell& cell, int rank, const std::function<void(std::span<float>)>& sum);

/// Runs small_all_reduce or barrier, which `collective` performs. Its array is empty for a barrier.
void measure_small_collective(const Cell& cell, int rank,
                              const std::function<void(std::span<float>)>& collective);

/// The processor time that the processes of run_workers() have used so far, together. For any of them.
Seconds cpu_time_of_workers();

/// A process's place among the cell's workers, which form pairs: an even rank calls the next rank.
class Seat {
 public:
  struct Shared;
  Seat(int rank, Shared& shared) : rank_(rank), shared_(shared) {}

  int rank() const { return rank_; }
  bool is_server() const { return rank_ % 2 == 1; }

  /// Everyone calls this once, a server with its port. Returns the port of this pair's server.
  int exchange_ports(int port = 0);

  void wait_for_everyone();
  void wait_for_clients();

 private:
  int rank_;
  Shared& shared_;
};

/// Runs `body` in cell.workers forked processes. If one fails, ends the rest and throws.
void run_workers(const Cell& cell, const std::function<void(Seat&)>& body);

/// A TCP socket bound to a free port of 127.0.0.1, not yet listening. It is never closed.
struct LoopbackSocket {
  LoopbackSocket();
  int fd;
  int port = 0;
};

}  // namespace bench
