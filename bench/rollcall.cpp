// rollcall, through its public interface and with its default settings: variant=shm, tcp or capnp.

#include <rollcall/rollcall.h>

#include <array>
#include <ctime>
#include <fstream>
#include <thread>

#include "harness.h"
#include "shapes.h"

namespace bench {
namespace {

using namespace std::chrono_literals;

constexpr rollcall::Function<int(int, int)> kAdd{"add"};
constexpr rollcall::Function<Word(std::span<const Word>)> kPut{"put"};
constexpr rollcall::Function<rollcall::Buffer<Word>(int)> kGet{"get"};
constexpr rollcall::Function<void()> kNap{"nap"};

void serve_all(const Cell& cell) {
  rollcall::serve(kAdd, [](int a, int b) { return a + b; });
  rollcall::serve(kPut, [](std::span<const Word> array) { return checksum(array); });
  rollcall::serve(kNap, [] { std::this_thread::sleep_for(20ms); });
  if (cell.workload != "result") return;
  const std::vector results{rollcall::Buffer<Word>::copy_of(result_array(cell, 0)),
                            rollcall::Buffer<Word>::copy_of(result_array(cell, 1))};
  rollcall::serve(kGet, [results](int which) { return results.at(which); });
}

class RollcallClient : public Client {
 public:
  explicit RollcallClient(int server) : server_(server) {}

  int add(int a, int b) override { return rollcall::rpc_sync(server_, kAdd, a, b); }

  void add_many(int a, std::span<int> sums) override {
    calls_.clear();
    for (int i = 0; i < static_cast<int>(sums.size()); ++i)
      calls_.push_back(rollcall::rpc_async(server_, kAdd, a, i));
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = calls_[i].get();
  }

  Word put(std::span<const Word> argument) override { return rollcall::rpc_sync(server_, kPut, argument); }

  std::span<const Word> get(int which) override {
    result_ = {};
    result_ = rollcall::rpc_sync(server_, kGet, which);
    return {result_.data(), result_.size()};
  }

  void nap() const { rollcall::rpc_sync(server_, kNap); }

 private:
  int server_;
  std::vector<rollcall::Future<int>> calls_;
  rollcall::Buffer<Word> result_;
};

// A number from /proc/self/status, where sizes are in KiB.
double process_status(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field + ':')) return std::stod(line.substr(field.size() + 1));
  }
  throw std::runtime_error("/proc/self/status has no " + field);
}

// How long small calls take while another thread keeps the same peer busy, against one large call alone.
void measure_beside(RollcallClient& client, const Cell& cell) {
  const std::span<Word> array = client.make_argument(cell.words());
  fill_array(array, 7);
  array.front() = 1 << 14;
  const auto put = [&, expected = checksum(array)] { check(client.put(array) == expected, "a checksum"); };
  std::vector<double> large(5);
  for (double& time : large) time = seconds_of(put);

  std::vector<double> small;
  {
    const std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) cell.workload == "beside_bulk" ? put() : client.nap();
    });
    // Paced, or thousands of calls in the gaps would hide the few that were held up.
    for (const auto end = Clock::now() + 3 * cell.seconds; Clock::now() < end;) {
      std::this_thread::sleep_for(500us);
      small.push_back(seconds_of([&] { check(client.add(2, 3) == 5, "a sum"); }));
    }
  }
  report("p99", percentile(small, 0.99) * 1e6);
  report("share", percentile(small, 0.99) / percentile(large, 0.5));
}

// What a worker costs once it has called every other and has nothing more to do.
void measure_idle(const Cell& cell, Seat& seat) {
  for (int rank = 0; rank < cell.workers; ++rank) check(rollcall::rpc_sync(rank, kAdd, 2, 3) == 5, "a sum");
  seat.wait_for_everyone();
  std::this_thread::sleep_for(500ms);
  const std::clock_t start = std::clock();
  const double elapsed = seconds_of([] { std::this_thread::sleep_for(5s); });
  report("cpu", 100.0 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / elapsed);
  report("resident", process_status("VmRSS") / 1024);
  report("threads", process_status("Threads"));
  seat.wait_for_everyone();
}

void measure_peak_memory(RollcallClient& client, const Cell& cell, Seat& seat) {
  if (!seat.is_server()) {
    const std::span<Word> array = client.make_argument(cell.words());
    fill_array(array, 7);
    check(client.put(array) == checksum(array), "the checksum");
  }
  seat.wait_for_everyone();
  report(seat.is_server() ? "receiver" : "sender",
         process_status("VmHWM") * 1024 / static_cast<double>(cell.bytes));
}

// An unchanged regroup against an all_reduce of one number. They take turns, so both meet the same noise.
void measure_regroup(const Cell& cell) {
  constexpr int kBatches = 15, kCalls = 200;
  std::vector<double> regroups;
  std::vector<double> reductions;
  for (int batch = 0; batch < kBatches; ++batch) {
    const rollcall::Group group = rollcall::regroup("bench");
    reductions.push_back(seconds_of([&] {
      for (int call = 0; call < kCalls; ++call) {
        std::array ones{1};
        group.all_reduce(ones);
        check(ones[0] == cell.workers, "a sum");
      }
    }));
    regroups.push_back(seconds_of([&] {
      for (int call = 0; call < kCalls; ++call)
        check(rollcall::regroup("bench").size() == cell.workers, "a group's size");
    }));
  }
  report("regroup", percentile(regroups, 0.5) / kCalls * 1e6);
  report("ratio", percentile(regroups, 0.5) / percentile(reductions, 0.5));
}

void run(const Cell& cell) {
  const LoopbackSocket master;
  run_workers(cell, [&](Seat& seat) {
    serve_all(cell);
    serve_shapes();
    rollcall::init_rpc({.rank = seat.rank(),
                        .world_size = cell.workers,
                        .master_endpoint = "127.0.0.1:" + std::to_string(master.port),
                        .transport = cell.variant});
    RollcallClient client(seat.rank() + 1);
    if (cell.workload == "idle") {
      measure_idle(cell, seat);
    } else if (cell.workload == "all_reduce") {
      measure_all_reduce(cell, seat.rank(), [](std::span<float> array) { rollcall::all_reduce(array); });
    } else if (cell.workload == "small_all_reduce") {
      measure_small_collective(cell, seat.rank(),
                               [](std::span<float> array) { rollcall::all_reduce(array); });
    } else if (cell.workload == "barrier") {
      measure_small_collective(
          cell, seat.rank(),
          [world = rollcall::current_agent().world()](std::span<float>) { world.barrier(); });
    } else if (cell.workload == "regroup") {
      measure_regroup(cell);
    } else if (cell.workload == "peak_memory") {
      measure_peak_memory(client, cell, seat);
    } else if (!seat.is_server() && cell.workload.starts_with("beside_")) {
      measure_beside(client, cell);
    } else if (!seat.is_server() && !measure_shape(cell, seat.rank() + 1)) {
      measure(client, cell, [&] { seat.wait_for_clients(); });
    }
    // A small collective calls only a worker's neighbours in its tree, and rank 1 is one of rank 0's.
    const bool is_small_collective =
        cell.workload == "regroup" || cell.workload == "small_all_reduce" || cell.workload == "barrier";
    if (is_small_collective ? seat.rank() == 0 : !seat.is_server())
      check(rollcall::transport_to(seat.rank() + 1) == cell.variant, "the transport in use");
    rollcall::shutdown();
  });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run_cell(argc, argv, bench::run); }
