// A worker for the tests that need real processes: `rpc_scenario NAME`. It exits 0 if all that it saw was
// right.
#include <malloc.h>
#include <rollcall/rollcall.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <thread>

struct Tally {
  int increase(int by) { return total += by; }
  int total = 0;
};
ROLLCALL_REGISTER_CLASS(Tally, Tally(), increase);

namespace {

using namespace rollcall;
using namespace std::chrono_literals;

void require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error("wrong: " + what);
}

void say(const std::string& line) { std::cout << line << std::endl; }

void await_line() {
  std::string line;
  std::getline(std::cin, line);
}

int add(int a, int b) { return a + b; }
ROLLCALL_REGISTER(add);

int nest(int depth) { return depth == 0 ? 0 : 1 + rpc_sync(1 - rank(), nest, depth - 1); }
ROLLCALL_REGISTER(nest);

std::atomic<int> hops_seen{0};

// Nobody keeps a future, and every other hop goes through a continuation.
void hop(int left) {
  ++hops_seen;
  if (left == 1) return;
  const int next = (rank() + 1) % world_size();
  if (left % 2 == 0) {
    rpc_async(next, hop, left - 1);
  } else {
    rpc_async(next, add, left, -1).then([next](int fewer) { rpc_async(next, hop, fewer); });
  }
}
ROLLCALL_REGISTER(hop);

Buffer<std::uint8_t> echo(Buffer<std::uint8_t> bytes) { return bytes; }
ROLLCALL_REGISTER(echo);

int caller_rank() { return this_call().caller().rank; }
ROLLCALL_REGISTER(caller_rank);

void refuse() { throw std::runtime_error("refused"); }
ROLLCALL_REGISTER(refuse);

Future<int> add_later(int a, int b) { co_return co_await rpc_async(rank(), add, a, b); }
ROLLCALL_REGISTER(add_later);

std::int64_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"),
                       std::filesystem::directory_iterator());
}

// Large blocks are mapped, where malloc does not see them. Those that are only cached are few.
struct Usage {
  std::int64_t heap = 0;
  std::int64_t resident = 0;
  std::int64_t descriptors = 0;
};
ROLLCALL_FIELDS(Usage, heap, resident, descriptors)

Usage usage() {
  const auto heap = ::mallinfo2();
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return {static_cast<std::int64_t>(heap.uordblks + heap.hblkhd), pages * ::getpagesize(),
          open_descriptors()};
}
ROLLCALL_REGISTER(usage);

int sum_of_ones(int length) {
  std::vector<int> ones(length, 1);
  all_reduce(std::span(ones));
  return ones.back();
}
ROLLCALL_REGISTER(sum_of_ones);

const Promise<void> may_leave;
void let_leave() { may_leave.set_value(); }
ROLLCALL_REGISTER(let_leave);

void greet_everyone() {
  for (int other = 0; other < world_size(); ++other)
    require(rpc_sync(other, add, other, 1) == other + 1, "a sum");
  std::string neighbours;
  for (const int neighbour : local_host_gather(rank())) neighbours += " " + std::to_string(neighbour);
  say("topology " + std::to_string(local_rank()) + "/" + std::to_string(local_world_size()) + " " +
      std::to_string(host_rank()) + "/" + std::to_string(num_hosts()) + " with" + neighbours);
}

void say_when_in_shutdown() {
  while (stats().state != WorkerState::shutting_down) std::this_thread::yield();
  say("serving in shutdown");
}
ROLLCALL_REGISTER(say_when_in_shutdown);

void call_when_told() {
  say("port " + std::to_string(get_current_worker_info().port));
  if (rank() == 0) {
    rpc_async(0, say_when_in_shutdown);
    return;
  }
  await_line();
  say("sum " + std::to_string(rpc_sync(0, add, 2, 3)));
}

// Draining has begun when a thread of the application's own can call no more.
void hold_up_draining() {
  std::thread([] {
    try {
      for (;;) rpc_sync(0, add, 2, 3);
    } catch (const Error&) {
      say("draining");
    }
  }).join();
  await_line();
}
ROLLCALL_REGISTER(hold_up_draining);

void drain_when_told() {
  say("port " + std::to_string(get_current_worker_info().port));
  rpc_async(0, hold_up_draining);
}

void call_from_threads() {
  std::atomic<int> wrong{0};
  std::vector<std::jthread> threads;
  threads.reserve(16);
  for (int thread = 0; thread < 16; ++thread) {
    threads.emplace_back([&, thread] {
      for (int i = 0; i < 300; ++i) {
        const Future<int> other = rpc_async(1 - rank(), add, i, -thread);
        wrong += rpc_sync(1 - rank(), add, i, thread) != i + thread || other.wait() != i - thread;
      }
    });
  }
  threads.clear();
  require(wrong == 0, "some sums");
}

void echo_large(std::size_t size) {
  if (rank() != 0) return;
  Buffer<std::uint8_t> bytes(size);
  // Doubling a pattern of odd length fills quickly, and shows a piece that is out of place.
  std::size_t filled = 0;
  for (; filled < 251; ++filled) bytes[filled] = static_cast<std::uint8_t>(filled);
  for (; filled < size; filled *= 2)
    std::memcpy(&bytes[filled], bytes.data(), std::min(filled, size - filled));
  const Buffer<std::uint8_t> answer = rpc_sync(1, echo, bytes);
  require(answer.size() == size && std::memcmp(answer.data(), bytes.data(), size) == 0, "the echo");
}

bool fails_as(const Future<void>& call, ErrorCode code) {
  try {
    call.wait();
    return false;
  } catch (const Error& error) {
    return error.code() == code;
  }
}

// Twenty calls, of which five fail.
void call_in_every_way(const Buffer<std::uint8_t>& large) {
  std::vector<Future<int>> good{rpc_async(1, add_later, 1, 2), rpc_async(0, add, 1, 2),
                                rpc_async(to(1).timeout(1h), add, 1, 2),
                                rpc_async(1, add, 1, 1).then([](int two) { return two + 1; })};
  while (good.size() < 12) good.push_back(rpc_async(1, add, 1, 2));
  rpc_async(1, echo, large);
  rpc_async(1, add, 1, 2).cancel();
  const std::vector<Future<void>> bad{rpc_async(1, refuse), rpc_async(1, Function<void()>("absent")),
                                      rpc_async(1, Function<void()>("add")),
                                      rpc_async(to(1).timeout(1us), refuse)};
  require(rpc_sync(1, nest, 1) == 1 && wait_all(good) == std::vector(12, 3), "the results");
  require(fails_as(bad[0], ErrorCode::remote_exception) && fails_as(bad[1], ErrorCode::unknown_function) &&
              fails_as(bad[2], ErrorCode::signature_mismatch),
          "a failure");
  require(fails_as(bad[3], ErrorCode::timeout) || fails_as(bad[3], ErrorCode::remote_exception),
          "a race between a deadline and an answer");
}

void use_an_object_and_a_collective() {
  require(remote<Tally>(1).rpc_sync(&Tally::increase, 2) == 2, "a method's result");
  const Future<int> theirs = rpc_async(1, sum_of_ones, 100'000);
  require(sum_of_ones(100'000) == 2 && theirs.wait() == 2, "a reduction");
}

void stay_flat(int calls) {
  if (rank() != 0) return may_leave.future().wait();  // No collective can begin in shutdown().
  const auto large = Buffer<std::uint8_t>::copy_of(std::vector<std::uint8_t>(300'000));
  const auto measure_after = [&](int count) {
    for (int made = 0; made < count; made += 20) {
      call_in_every_way(made % 400 == 0 ? large : Buffer<std::uint8_t>());
      if (made % 400 == 200) use_an_object_and_a_collective();
      if (made % 10'000 == 0) say("made " + std::to_string(made) + " calls");
    }
    return std::vector{usage(), rpc_sync(1, usage)};
  };
  const auto before = measure_after(calls / 20);
  auto after = measure_after(calls);
  constexpr std::int64_t kMostHeapGrowth = 1'000'000;
  for (const int worker : {0, 1}) {
    // Each pool thread keeps spare calls until it ends, after a second without work, and a loaded machine has
    // more of those threads. A leak stays however long this waits.
    for (int tries = 0; tries < 5 && after[worker].heap - before[worker].heap >= kMostHeapGrowth; ++tries) {
      std::this_thread::sleep_for(1500ms);
      after = measure_after(0);
    }
    const std::int64_t heap = after[worker].heap - before[worker].heap;
    const std::int64_t resident = after[worker].resident - before[worker].resident;
    say("the heap grew by " + std::to_string(heap) + ", and all memory by " + std::to_string(resident));
    // One call in twenty leaking the smallest block would show as more, and so would each large one.
    require(heap < kMostHeapGrowth && resident < 16'000'000, "memory grew");
    require(after[worker].descriptors == before[worker].descriptors, "descriptors were left open");
  }
  rpc_sync(1, let_leave);
}

void rejoin() {
  const std::int64_t descriptors = open_descriptors();
  for (int round = 0; round < 100; ++round) {
    init_rpc();
    require(rpc_sync((rank() + 1) % world_size(), add, round, 1) == round + 1, "a sum");
    shutdown();
  }
  require(open_descriptors() == descriptors, "descriptors were left open");
}

void run(const std::string& name) {
  if (name == "rejoin") return rejoin();
  const std::map<std::string, void (*)()> scenarios{
      {"greet", greet_everyone},
      {"call_when_told", call_when_told},
      {"drain_when_told", drain_when_told},
      {"hop", [] { rank() == 0 ? hop(300) : void(); }},
      {"nest", [] { require(rpc_sync(1 - rank(), nest, 100) == 100, "the depth"); }},
      {"threads", call_from_threads},
      {"8MiB", [] { echo_large(std::size_t{8} << 20); }},
      {"256MiB", [] { echo_large(std::size_t{256} << 20); }},
      {"2GiB", [] { echo_large((std::size_t{2} << 30) + 1); }},
      {"million", [] { stay_flat(1'000'000); }},
      {"many", [] { stay_flat(50'000); }}};
  init_rpc();
  scenarios.at(name)();
  shutdown();
  say("hops " + std::to_string(hops_seen));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(argc == 2 ? argv[1] : "");
    return 0;
  } catch (const std::exception& error) {
    say(error.what());
    return 1;
  }
}
