#pragma once

#include <gtest/gtest.h>

#include <csignal>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/text.h"
#include "support/command.h"
#include "support/network.h"
#include "support/process.h"
#include "support/sanitizers.h"

namespace rollcall::test {

using namespace std::chrono_literals;
using detail::Clock;
using detail::concat;

/// The peer_timeout of tests that wait for it to pass.
inline constexpr Duration kPeerTimeout{kSanitized ? 3 : 1};

/// What the library promises: a death is known within the first, and silence within the second.
inline constexpr Duration kToNoticeDeath{1};
inline constexpr Duration kToNoticeSilence = kPeerTimeout + 2s;

inline const Environment kImpatient{{"ROLLCALL_PEER_TIMEOUT", concat(int{kSanitized ? 3 : 1})}};

/// Both sets of variables; the second wins.
Environment operator+(Environment first, const Environment& second);

class Stopwatch {
 public:
  /// Sanitizers get a few seconds more.
  testing::AssertionResult is_within(Duration limit) const;

 private:
  const detail::TimePoint start_ = Clock::now();
};

/// Waits for something that sends no event. Throws std::runtime_error if it does not come.
void await_condition(const std::string& what, const std::function<bool()>& holds);

/// How a command of a worker ended.
struct Answer {
  testing::AssertionResult is_ok() const { return is("ok"); }
  testing::AssertionResult is(const std::string& expected_code, const Words& words = {}) const;

  /// Whether it is worker_lost, with that worker as the culprit and in the text.
  testing::AssertionResult blames(int rank) const;

  std::string code;
  std::string worker;
  std::string text;
  std::string log;  ///< All that the process had written by then.
};

/// A process of scripted_worker.cpp, which lists the commands.
class Worker : public Process {
 public:
  using Process::Process;

  Answer ask(const std::string& command) { return answer(send("", command)); }

  /// Starts a command on a thread of its own, and returns what answer() takes.
  int start(const std::string& command) { return send("&", command); }
  Answer answer(int id);
  bool has_answered(int id) const { return count(concat('#', id, ' ')) != 0; }

  /// How often the text occurs in its output.
  int count(const std::string& text) const;

  /// A number from its /proc/PID/status, such as "VmHWM" (in KiB) or "Threads".
  long status(const std::string& field) const;
  Duration cpu_time() const;

  /// Returns once all its threads have stopped.
  void freeze() const;

 private:
  int send(const char* prefix, const std::string& command);

  int last_id_ = 0;
};

enum class StoreHost { rank_zero, separate };

/// The processes of one job. None starts before add() or join().
class Cluster {
 public:
  explicit Cluster(int size, const Environment& variables = {}, StoreHost host = StoreHost::rank_zero);

  /// With rank i on host i, and the store in rank 0.
  Cluster(const Network& network, int size, const Environment& variables = {});

  /// Starts a process and waits until it takes commands. A rank's first process is what [] gives.
  Worker& add(int rank, const Environment& variables = {});

  /// Starts the ranks that have no process yet, and joins all. Throws std::runtime_error if that fails.
  void join();

  /// Starts a command on each of these ranks, and returns what Worker::answer() takes, by rank.
  std::map<int, int> start(const std::vector<int>& ranks, const std::string& command);

  /// Whether the command succeeds when all ranks run it at once.
  testing::AssertionResult all_do(const std::string& command);

  /// Whether every rank can call every rank, and all then shut down and exit with 0.
  testing::AssertionResult works_to_the_end();

  /// Waits until the store has a key that ends so. For jobs on loopback.
  void await_key(const std::string& ending) const;
  std::vector<std::string> keys() const;

  /// Kills every worker and forgets it. A separate store lives on.
  void clear();

  Worker& operator[](int rank) { return *by_rank_.at(rank); }
  Process& store() { return *store_; }
  std::vector<int> ranks_but(int left_out = -1) const;
  int master_port() const { return port_.port(); }
  int port_of(int rank) const { return ports_.at(rank); }

 private:
  const int size_;
  const Network* network_ = nullptr;
  ReservedPort port_;
  Environment variables_;
  std::unique_ptr<Process> store_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::map<int, Worker*> by_rank_;
  std::map<int, int> ports_;
};

/// A connection to a port on loopback.
detail::Fd connect_to(int port);

/// Whether the other side closes the connection in time. What it sends first is dropped.
bool is_hung_up_on(const detail::Fd& connection, Duration limit = 5s);

}  // namespace rollcall::test
