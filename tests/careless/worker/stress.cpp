// Every worker makes every kind of call from several threads, with small limits. STRESS_SEED picks the calls.
#include <rollcall/stream.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <iostream>
#include <map>
#include <mutex>
#include <random>
#include <set>

#include "scenario.h"

namespace careless {
namespace {

constexpr int kThreads = 4;
constexpr int kCallsPerThread = kSanitized ? 150 : 1500;
constexpr int kHandlerThreads = 4;
constexpr std::size_t kWindow = kMiB;
constexpr std::size_t kQueue = 2 * kMiB;
constexpr std::array<std::uint32_t, 6> kSizes{0, 100, 5000, 65'500, 66'000, 500'000};

// What a call asks for. Its argument and its result are made from the id.
struct Order {
  std::uint64_t id = 0;
  std::uint32_t result_size = 0;
  bool must_run = false;  // It has no deadline and is never cancelled.
  bool is_slow = false;
};
ROLLCALL_FIELDS(Order, id, result_size, must_run, is_slow)

using Bytes = rc::Buffer<char>;

std::span<const char> pattern(std::uint64_t id, std::size_t size) {
  static const std::vector<char> noise = [] {
    std::vector<char> bytes(2 * kSizes.back());
    std::ranges::generate(bytes, std::minstd_rand());
    return bytes;
  }();
  return std::span(noise).subspan(id * 7919 % kSizes.back(), size);
}

void check_bytes(std::span<const char> bytes, std::uint64_t id) {
  require(bytes.empty() || std::memcmp(bytes.data(), pattern(id, bytes.size()).data(), bytes.size()) == 0,
          "the bytes");
}

std::mutex ran_mutex;  // Guards the two below.
std::set<std::uint64_t> ran;
int ran_of_those_that_must = 0;

Bytes work(const Order& order, std::span<const char> argument) {
  check_bytes(argument, order.id);
  if (order.is_slow) std::this_thread::sleep_for(2ms);
  const std::lock_guard lock(ran_mutex);
  require(ran.insert(order.id).second, "a call ran twice");
  if (order.must_run) ++ran_of_those_that_must;
  return Bytes::copy_of(pattern(order.id + 1, order.result_size));
}
ROLLCALL_REGISTER(work);

// The argument is read after the handler has returned, and perhaps after the call has been answered.
rc::Future<Bytes> work_later(const Order& order, std::span<const char> argument) {
  const rc::Future<int> delay = rc::rpc_async(rc::rank(), echo, 0);
  try {
    co_await delay;
  } catch (const rc::Error& error) {
    require(!order.must_run || error.code() == rc::ErrorCode::overloaded, error.what());
  }
  co_return work(order, argument);
}
ROLLCALL_REGISTER(work_later);

Bytes pass_on(const Order& order, std::span<const char> argument, int next) {
  return rc::rpc_sync(next, work, order, argument);
}
ROLLCALL_REGISTER(pass_on);

std::atomic<int> live_generators{0};

// Its items are made from the id, and it reads its argument long after the call has been answered.
rc::Stream<Bytes> work_in_steps(const Order& order, std::span<const char> argument, int items) {
  ++live_generators;
  const std::shared_ptr<void> counted(nullptr, [](void*) { --live_generators; });
  for (int i = 0; i < items; ++i) {
    check_bytes(argument, order.id);
    if (order.is_slow && i % 8 == 0) std::this_thread::sleep_for(1ms);
    co_yield Bytes::copy_of(pattern(order.id + i, order.result_size));
  }
}
ROLLCALL_REGISTER(work_in_steps);

struct Ledger {
  Bytes enter(const Order& order, std::span<const char> argument) {
    require(std::exchange(last_by_thread[order.id >> 32], order.id) < order.id,
            "the order of a thread's calls");
    return work(order, argument);
  }
  std::map<std::uint64_t, std::uint64_t> last_by_thread;
};

}  // namespace
}  // namespace careless
ROLLCALL_REGISTER_CLASS(careless::Ledger, careless::Ledger(), enter);

namespace careless {
namespace {

class Sender {
 public:
  Sender(unsigned seed, int thread, std::vector<rc::RRef<Ledger>> ledgers)
      : last_id_(std::uint64_t(rc::rank() * kThreads + thread + 1) << 32),
        random_(seed + (last_id_ >> 32) * 1000),
        ledgers_(std::move(ledgers)) {}

  // Returns how many of its calls must run.
  int run() {
    for (int i = 0; i < kCallsPerThread; ++i) {
      send_one();
      if (pick(32) == 0) read_one_stream();
      if (kept_.size() > 4) check_oldest();
    }
    while (!kept_.empty()) check_oldest();
    return must_run_;
  }

 private:
  enum class Kind { plain, deferred, nested, method };
  enum class Fate { kept, dropped, timed_out, cancelled };

  int pick(std::size_t count) { return static_cast<int>(random_() % count); }

  void send_one() {
    const auto kind = static_cast<Kind>(pick(4));
    const auto fate = static_cast<Fate>(std::array{0, 0, 1, 1, 1, 2, 3}[pick(7)]);
    // Handlers that wait for each other may be refused.
    const bool must_run = (fate == Fate::kept || fate == Fate::dropped) && kind != Kind::nested;
    const std::size_t sizes = kind == Kind::nested ? 3 : kSizes.size();
    const Order order{++last_id_, kSizes[pick(sizes)], must_run, pick(8) == 0};
    const std::span<const char> argument = pattern(order.id, kSizes[pick(sizes)]);
    const rc::Duration timeout = fate == Fate::timed_out ? 100us * (1 + pick(50)) : 0us;
    const int callee = pick(ledgers_.size());
    const rc::Target target = rc::to(callee).timeout(timeout);
    const rc::Future<Bytes> result =
        kind == Kind::plain      ? rc::rpc_async(target, work, order, argument)
        : kind == Kind::deferred ? rc::rpc_async(target, work_later, order, argument)
        : kind == Kind::nested   ? rc::rpc_async(target, pass_on, order, argument, pick(ledgers_.size()))
                               : ledgers_[callee].timeout(timeout).rpc_async(&Ledger::enter, order, argument);
    if (must_run) ++must_run_;
    if (fate == Fate::cancelled) {
      result.wait_for(100us * pick(10));
      result.cancel();
    }
    if (fate != Fate::dropped) kept_.emplace_back(order, result);
  }

  // It reads all, or some and then drops or cancels the stream, or times out while opening it.
  void read_one_stream() {
    const Order order{++last_id_, kSizes[pick(kSizes.size())], false, pick(8) == 0};
    const int items = pick(order.result_size == 0 ? 2500 : 20);
    const int wanted = pick(2) == 0 ? items + 1 : pick(items + 1);
    const rc::Duration timeout = pick(4) == 0 ? 100us * (1 + pick(50)) : 0us;
    rc::Stream<Bytes> stream;
    try {
      stream = rc::rpc_sync(rc::to(pick(ledgers_.size())).timeout(timeout), work_in_steps, order,
                            pattern(order.id, kSizes[pick(3)]), items);
    } catch (const rc::Error& error) {
      return require(error.code() == rc::ErrorCode::timeout && timeout > 0us, error.what());
    }
    for (int i = 0; i < wanted; ++i) {
      const std::optional<Bytes> item = stream.next().get();
      require(item.has_value() == (i < items), "the number of a stream's items");
      require(!item || item->size() == order.result_size, "the size of an item");
      if (item) check_bytes(*item, order.id + i);
    }
    if (pick(2) == 0) stream.cancel();
  }

  void check_oldest() {
    const auto [order, result] = kept_.front();
    kept_.pop_front();
    try {
      const Bytes bytes = result.get();
      require(bytes.size() == order.result_size, "the size of a result");
      check_bytes(bytes, order.id + 1);
    } catch (const rc::Error& error) {
      const bool is_expected = error.code() == rc::ErrorCode::timeout ||
                               error.code() == rc::ErrorCode::cancelled ||
                               error.code() == rc::ErrorCode::remote_exception;
      require(is_expected && !order.must_run, error.what());
    }
  }

  std::uint64_t last_id_;
  std::mt19937_64 random_;
  const std::vector<rc::RRef<Ledger>> ledgers_;
  std::deque<std::pair<Order, rc::Future<Bytes>>> kept_;
  int must_run_ = 0;
};

// The terms of "Memory" in docs/flow-control.md, without the one for freed blocks.
std::size_t documented_bound(std::size_t workers) {
  const std::size_t call = kSizes.back();
  const std::size_t as_caller = workers * 2 * (kWindow + call) + kThreads * call;
  const std::size_t as_callee =
      kQueue + workers * (2 * call + kWindow) + kHandlerThreads * 2 * call + 3 * kQueue;
  const std::size_t connections = 2 * workers * 4 * kMiB;
  const std::size_t streams = 3 * kThreads * (kMiB + call) + workers * kThreads * (kMiB + call);
  return as_caller + as_callee + connections + streams +
         kThreads * 5 * call;  // The last is for the results that are kept.
}

const Scenario kStress("stress", [] {
  const char* const seed = std::getenv("STRESS_SEED");
  require(seed != nullptr, "STRESS_SEED is not set");
  ::setenv("ROLLCALL_MAX_QUEUED_BYTES", std::to_string(kQueue).c_str(), 1);
  rc::init_rpc({.handler_threads = kHandlerThreads, .window_bytes = kWindow});
  const std::vector<rc::RRef<Ledger>> ledgers = rc::all_gather(rc::remote<Ledger>(rc::rank()));
  pattern(0, 0);
  const std::size_t before = memory_figure("VmRSS");
  std::atomic<int> must_run{0};
  {
    std::vector<std::jthread> threads(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      threads[i] = std::jthread([&, i] { must_run += Sender(std::stoul(seed), i, ledgers).run(); });
    }
  }
  rc::shutdown();
  require(live_generators == 0, "a generator has outlived shutdown()");
  const std::size_t grown = memory_figure("VmHWM") - before;

  rc::init_rpc();
  std::array counts{must_run.load(), ran_of_those_that_must};
  rc::all_reduce(counts);
  const std::size_t bound = documented_bound(rc::world_size());
  std::cout << "seed " << seed << ": " << counts[1] << " of " << counts[0] << " calls ran; memory grew by "
            << grown / kMiB << " MiB of " << bound / kMiB << std::endl;
  require(counts[0] == counts[1], "the number of calls that ran");
  require(kSanitized || grown <= bound, "the peak of memory");
  rc::shutdown();
});

}  // namespace
}  // namespace careless
