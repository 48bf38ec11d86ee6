// A worker for the tests that need real processes: `rpc_scenario NAME`. It exits 0 if all that it saw was
// right.
#include <malloc.h>
#include <rollcall/rollcall.h>

#include <atomic>
#include <filesystem>
#include <iostream>
#include <map>
#include <thread>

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

std::pair<std::int64_t, std::int64_t> heap_and_descriptors() {
  const auto heap = ::mallinfo2();
  return {heap.uordblks + heap.hblkhd, open_descriptors()};
}
ROLLCALL_REGISTER(heap_and_descriptors);

void greet_everyone() {
  for (int other = 0; other < world_size(); ++other)
    require(rpc_sync(other, add, other, 1) == other + 1, "a sum");
  std::string neighbours;
  for (const int neighbour : local_host_gather(rank())) neighbours += " " + std::to_string(neighbour);
  say("topology " + std::to_string(local_rank()) + "/" + std::to_string(local_world_size()) + " " +
      std::to_string(host_rank()) + "/" + std::to_string(num_hosts()) + " with" + neighbours);
}

void call_when_told() {
  say("port " + std::to_string(get_current_worker_info().port));
  if (rank() == 0) return;
  await_line();
  say("sum " + std::to_string(rpc_sync(0, add, 2, 3)));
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
  for (const Future<void>& call : bad) require(call.wait_for(1h), "a failure");
}

void stay_flat(int calls) {
  if (rank() != 0) return;
  const auto large = Buffer<std::uint8_t>::copy_of(std::vector<std::uint8_t>(70'000));
  const auto measure_after = [&](int count) {
    for (int made = 0; made < count; made += 20)
      call_in_every_way(made % 400 == 0 ? large : Buffer<std::uint8_t>());
    return std::vector{heap_and_descriptors(), rpc_sync(1, heap_and_descriptors)};
  };
  const auto before = measure_after(calls / 20);
  const auto after = measure_after(calls);
  for (const int worker : {0, 1}) {
    const std::int64_t growth = after[worker].first - before[worker].first;
    say("heap growth " + std::to_string(growth));
    // One call in twenty leaking the smallest block would show as more.
    require(growth < 1'000'000 && after[worker].second == before[worker].second,
            "memory or descriptors grew");
  }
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
      {"hop", [] { rank() == 0 ? hop(300) : void(); }},
      {"nest", [] { require(rpc_sync(1 - rank(), nest, 100) == 100, "the depth"); }},
      {"threads", call_from_threads},
      {"256MiB", [] { echo_large(std::size_t{256} << 20); }},
      {"2GiB", [] { echo_large((std::size_t{2} << 30) + 1); }},
      {"million", [] { stay_flat(1'000'000); }},
      {"many", [] { stay_flat(50'000); }}};
  say("starting");
  init_rpc();
  scenarios.at(name)();
  say("entering shutdown");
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
