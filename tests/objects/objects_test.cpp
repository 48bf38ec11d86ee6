#include <gtest/gtest.h>
#include <rollcall/rollcall.h>

#include <atomic>
#include <numeric>
#include <random>

#include "support/connections.h"
#include "support/errors.h"
#include "support/job.h"

namespace {

using namespace std::chrono_literals;
using rollcall::Future;
using rollcall::RRef;

// Counts the Journals of the process. Each test has a process of its own under ctest, and leaves none alive.
class Census {
 public:
  void change(int by) {
    const std::lock_guard lock(mutex_);
    alive_ += by;
    changed_.notify_all();
  }
  int alive() {
    const std::lock_guard lock(mutex_);
    return alive_;
  }
  bool comes_to(int count) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, 20s, [&] { return alive_ == count; });
  }

 private:
  std::mutex mutex_;
  int alive_ = 0;
  std::condition_variable changed_;
} census;

// Holds up the method Journal::block().
struct Gate {
  rollcall::test::Event entered;
  rollcall::test::Event opened;
}* gate = nullptr;

class Journal {
 public:
  explicit Journal(int first) : entries_{first} {
    if (first < 0) throw std::runtime_error("a negative start");
    census.change(+1);
  }
  Journal(const Journal&) = delete;
  ~Journal() { census.change(-1); }

  void add(int entry, std::span<const char> /*ballast*/) {
    EXPECT_FALSE(in_use_.exchange(true));
    entries_.push_back(entry);
    std::this_thread::yield();
    in_use_ = false;
  }
  const std::vector<int>& entries() const noexcept { return entries_; }
  int caller() const { return rollcall::this_call().caller().rank; }
  void fail() { throw std::runtime_error("on purpose"); }
  void block() {
    gate->entered.set();
    gate->opened.wait();
  }
  Future<int> next_signal() {
    const int value = co_await signal_.future();
    co_return value + entries_.front();
  }
  void signal(int value) { signal_.set_value(value); }
  void keep(RRef<Journal> other) { other_ = std::move(other); }
  RRef<Journal> kept() const { return other_; }
  int ask_kept() { return other_.rpc_sync(&Journal::caller); }
  void unlisted() {}

 private:
  std::vector<int> entries_;
  std::atomic<bool> in_use_ = false;
  rollcall::Promise<int> signal_;
  RRef<Journal> other_;
};

struct Named {
  std::string name;
  void rename(const std::string& to) { name = to; }
};
struct Point : Named {
  Point() = default;
  Point(std::string_view called, double at) : Named{std::string(called)}, x(at) {}
  double x = 0;
};
ROLLCALL_FIELDS(Point, name, x)

struct Weights {
  Weights() = default;
  explicit Weights(int size) : values(size) { fill(0); }
  void fill(int value) { std::fill(values.begin(), values.end(), value); }
  rollcall::Buffer<int> values;
};
ROLLCALL_FIELDS(Weights, values)

}  // namespace

ROLLCALL_REGISTER_CLASS(Journal, Journal(int), add, entries, caller, fail, block, next_signal, signal, keep,
                        kept, ask_kept);
ROLLCALL_REGISTER_CLASS(Point, Point(std::string_view, double), rename);
ROLLCALL_REGISTER_CLASS(Weights, Weights(int), fill);

// Has the signature and encoding of an RRef<Journal>, so that a test can send any address as one.
struct RawReference {
  std::int32_t owner;
  std::uint64_t id;
};

template <>
struct rollcall::Codec<RawReference> {
  static std::string describe() { return "rref<Journal>"; }
  static void encode(Writer& out, const RawReference& reference) {
    out.write(reference.owner);
    out.write(reference.id);
  }
  static RawReference decode(Reader& in) { return {in.read<std::int32_t>(), in.read<std::uint64_t>()}; }
};

namespace rollcall::test {
namespace {

using Entries = std::vector<int>;
using Ballast = std::span<const char>;

RRef<Journal> make_journal(int owner) { return remote<Journal>(owner, 7); }
ROLLCALL_REGISTER(make_journal);

int who_calls(const std::vector<RRef<Journal>>& journals) {
  return journals.at(0).rpc_sync(&Journal::caller);
}
ROLLCALL_REGISTER(who_calls);

RRef<Journal> pass_round(const RRef<Journal>& journal, int hops) {
  return hops == 0 ? journal : rpc_sync((rank() + 1) % world_size(), pass_round, journal, hops - 1);
}
ROLLCALL_REGISTER(pass_round);

constexpr Function<void(RRef<Journal>)> kKeep{"keep"};
constexpr Function<RRef<Journal>()> kMake{"make"};

class Objects : public testing::TestWithParam<const char*> {
 protected:
  Objects() { gate = &gate_; }
  ~Objects() override { EXPECT_EQ(census.alive(), 0); }
  static void use_transport(Options& options) { options.transport = GetParam(); }

  Gate gate_;
};
INSTANTIATE_TEST_SUITE_P(Over, Objects, testing::Values("shm", "tcp", "capnp"),
                         [](const auto& each) { return each.param; });

TEST_P(Objects, AreBuiltCalledAndCopied) {
  LocalJob job(2, use_transport);
  job.join();
  for (const int owner : {0, 1}) {
    const RRef<Point> point = job[0].remote<Point>(owner, "p", 2);
    EXPECT_EQ(point.owner(), job[0].get_worker_info(owner));
    point.rpc_async(&Point::rename, "q");
    EXPECT_EQ(point.to_here().name, "q");
    EXPECT_EQ(point.to_here().x, 2);
  }
}

TEST_P(Objects, ACopyIsOfOneMoment) {
  LocalJob job(2, use_transport);
  job.join();
  const auto weights = job[0].remote<Weights>(1, 2'000'000);
  const std::jthread changer([&](const std::stop_token& stop) {
    for (int value = 1; !stop.stop_requested(); ++value) weights.rpc_sync(&Weights::fill, value);
  });
  for (int copies = 0; copies < 5; ++copies) {
    const Buffer<int> values = weights.to_here().values;
    EXPECT_EQ(values[0], values[values.size() - 1]);
  }
}

TEST_P(Objects, ABrokenConnectionLeavesNoCallWaitingForItsTurn) {
  const std::vector<int> inherited = own_connections();
  const auto store = std::make_shared<MemoryStore>();
  LocalJob job(2, [&](Options& options) {
    use_transport(options);
    options.master_endpoint.clear();
    options.store = store;
  });
  job.join();
  const auto journal = job[0].remote<Journal>(1, 0);
  // A link's table wraps round between the two calls below, so the later one fails first.
  while (job[0].stats().peers.at(0).calls < 254) journal.rpc_sync(&Journal::caller);
  const std::vector<char> ballast(100 << 20);
  const Future<void> overtaken = journal.rpc_async(&Journal::add, 1, ballast);
  const Future<Entries> overtaking = journal.rpc_async(&Journal::entries);
  const auto has_come = [](const FunctionStats& function) { return function.name.ends_with(".entries"); };
  while (std::ranges::none_of(job[1].stats().functions, has_come)) std::this_thread::yield();
  for (const int connection : own_connections()) {
    if (std::ranges::count(inherited, connection) == 0) ::shutdown(connection, SHUT_RDWR);
  }
  EXPECT_TRUE(overtaken.wait_for(kPatience) && overtaking.wait_for(kPatience));
  job.shutdown();
}

TEST_P(Objects, AReferenceToAnotherIncarnationIsNotSentToTheRanksWorker) {
  LocalJob job(2, use_transport);
  const Function<void(RRef<Journal>)> call_it{"call_it"};
  job[0].serve(call_it, [](const RRef<Journal>& journal) { journal.rpc_sync(&Journal::caller); });
  job.join();
  const Function<void(RawReference)> call_raw{"call_it"};
  const std::uint64_t of_incarnation_1 = std::uint64_t{1} << 52;
  EXPECT_ERROR(job[1].rpc_sync(0, call_raw, {1, of_incarnation_1}), remote_exception, "(rank 1) is lost");
  EXPECT_TRUE(job[1].stats().functions.empty());
  EXPECT_ERROR(job[1].rpc_sync(0, call_raw, {1, 0}), remote_exception, "there is no such object");
}

TEST_P(Objects, FailuresNameTheirCause) {
  LocalJob job(2, use_transport);
  job.join();
  EXPECT_ERROR(job[0].remote<Journal>(1, -1), remote_exception, "Journal", "a negative start");
  EXPECT_ERROR(job[0].remote<Journal>("nobody", 1), unknown_worker);
  EXPECT_ERROR(RRef<Journal>().rpc_sync(&Journal::caller), invalid_argument, "RRef is empty");
  const auto journal = job[0].remote<Journal>(1, 0);
  EXPECT_FALSE(journal.rpc_sync(&Journal::kept));
  EXPECT_ERROR(journal.rpc_sync(&Journal::unlisted), unknown_function, "ROLLCALL_REGISTER_CLASS of Journal");
  EXPECT_ERROR(journal.rpc_sync(&Journal::fail), remote_exception, "Journal.fail", "threw: on purpose");

  journal.rpc_async(&Journal::block);
  const Future<void> queued = journal.rpc_async(&Journal::fail);
  EXPECT_ERROR(journal.timeout(20ms).rpc_sync(&Journal::add, 1, Ballast()), timeout);
  gate_.opened.set();
  EXPECT_ERROR(queued.wait(), remote_exception, "threw: on purpose");

  journal.rpc_sync(&Journal::keep, journal);  // A cycle, which only shutdown() ends.
  EXPECT_ERROR(journal.rpc_sync(&Journal::ask_kept), remote_exception, "wait for itself");
}

TEST_P(Objects, KeepEachThreadsOrderWhateverBecomesOfTheCalls) {
  constexpr int kThreads = 4, kCalls = 300;
  LocalJob job(3, [](Options& options) {
    use_transport(options);
    options.max_call_bytes = 1 << 20;
    options.window_bytes = 100'000;
  });
  job.join();
  std::array<RRef<Journal>, 3> journals{job[0].remote<Journal>(2, 0)};
  job.each([&](Agent& agent) { journals[agent.rank()] = agent.broadcast(journals[agent.rank()], 0); });
  const std::vector<char> ballast(2 << 20);
  std::array<Entries, kThreads> certain;
  in_parallel(kThreads, [&](int thread) {
    std::minstd_rand random(thread + 1);
    std::vector<Future<void>> calls;
    for (int entry = thread * kCalls + 1; entry <= (thread + 1) * kCalls; ++entry) {
      const RRef<Journal>& journal = journals[thread % 3];
      const Ballast weight = Ballast(ballast).first(random() % 4 == 0 ? 700'000 : 0);
      switch (random() % 8) {
        case 0:
          journal.rpc_async(&Journal::add, entry, weight).cancel();
          break;
        case 1:
          journal.timeout(1ns + random() % 300 * 1us).rpc_async(&Journal::add, entry, weight);
          break;
        case 2:
          EXPECT_ERROR(journal.rpc_sync(&Journal::add, entry, ballast), too_large);
          break;
        default:
          calls.push_back(journal.rpc_async(&Journal::add, entry, weight));
          certain[thread].push_back(entry);
      }
    }
    wait_all(calls);
  });
  const Entries entries = journals[0].rpc_sync(&Journal::entries);
  for (int thread = 0; thread < kThreads; ++thread) {
    Entries own;
    std::ranges::copy_if(entries, std::back_inserter(own),
                         [&](int entry) { return entry > 0 && (entry - 1) / kCalls == thread; });
    EXPECT_EQ(std::ranges::adjacent_find(own, std::greater_equal()), own.end())
        << "out of order, or run twice";
    EXPECT_TRUE(std::ranges::includes(own, certain[thread]));
  }
}

TEST_P(Objects, WaitingCallsHoldNoThreadAndCancelledOnesDoNotRun) {
  LocalJob job(2, [](Options& options) {
    use_transport(options);
    options.handler_threads = 2;
    options.max_blocked_threads = 1;
  });
  job.join();
  const auto busy = job[0].remote<Journal>(1, 0);
  busy.rpc_async(&Journal::block);
  gate_.entered.wait();
  Entries expected(1000);
  std::iota(expected.begin(), expected.end(), 0);
  for (int entry = 1; entry < 1000; ++entry) busy.rpc_async(&Journal::add, entry, Ballast());
  const Future<void> unwanted = busy.rpc_async(&Journal::add, -1, Ballast());
  const auto other = job[0].remote<Journal>(1, 0);
  unwanted.cancel();
  EXPECT_EQ(other.rpc_sync(&Journal::caller), 0);
  gate_.opened.set();
  EXPECT_EQ(busy.rpc_sync(&Journal::entries), expected);
}

TEST_P(Objects, AMethodThatReturnsAFutureGivesUpItsTurn) {
  LocalJob job(2, use_transport);
  job.join();
  const auto journal = job[0].remote<Journal>(1, 40);
  const Future<int> at_once = journal.rpc_async(&Journal::next_signal);
  journal.rpc_async(&Journal::block);
  const Future<int> queued = journal.rpc_async(&Journal::next_signal);
  gate_.entered.wait();
  gate_.opened.set();
  journal.rpc_sync(&Journal::signal, 2);
  EXPECT_EQ(wait_all({at_once, queued}), (Entries{42, 42}));
}

TEST_P(Objects, LiveUntilTheLastReferenceAnywhereGoes) {
  LocalJob job(3, use_transport);
  RRef<Journal> kept;
  job[2].serve(kKeep, [&](RRef<Journal> journal) { kept = std::move(journal); });
  job.join();
  for (int round = 0; round < 30; ++round) {
    // The call is all that refers to the object while it is on its way.
    job[0].rpc_async(2, kKeep, job[0].remote<Journal>(round % 3, round)).wait();
    EXPECT_EQ(job[2].rpc_sync(0, who_calls, {kept}), 0);
    kept = job[2].rpc_async(0, pass_round, std::exchange(kept, {}), round % 5).get();
    EXPECT_EQ(kept.rpc_sync(&Journal::entries), Entries{round});
    kept = {};
    ASSERT_TRUE(census.comes_to(0));
  }

  const Future<RRef<Journal>> result = job[0].rpc_async(1, make_journal, 2);
  EXPECT_EQ(result.wait().rpc_sync(&Journal::caller), 0);
  job.each(&Agent::barrier);
  EXPECT_EQ(result.wait().rpc_sync(&Journal::caller), 0) << "the future holds it between looks";
  result.get();
  EXPECT_TRUE(census.comes_to(0));
}

TEST_P(Objects, TravelInCollectives) {
  LocalJob job(3, use_transport);
  job.join();
  job.each([](Agent& agent) {
    const auto all = agent.all_gather(agent.remote<Journal>(1, agent.rank()));
    for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(all[rank].rpc_sync(&Journal::entries), Entries{rank});
  });
  EXPECT_TRUE(census.comes_to(0));
}

TEST_P(Objects, ReferencesThatNobodyReadsAreReleased) {
  LocalJob job(3, use_transport);
  job[1].serve(kMake, [&] {
    auto journal = remote<Journal>(2, 0);
    gate_.entered.set();
    gate_.opened.wait();
    return journal;
  });
  job.join();

  const Future<void> never_ran = job[0].rpc_async(1, kKeep, job[0].remote<Journal>(2, 0));
  EXPECT_ERROR(never_ran.wait(), unknown_function);
  EXPECT_TRUE(census.comes_to(0));

  const auto cancelled = job[0].rpc_async(1, kMake);
  gate_.entered.wait();
  cancelled.cancel();
  gate_.opened.set();
  EXPECT_TRUE(census.comes_to(0));

  auto unread = job[0].rpc_async(1, kMake);
  ASSERT_TRUE(unread.wait_for(kPatience));
  EXPECT_EQ(census.alive(), 1);
  unread = {};
  EXPECT_TRUE(census.comes_to(0));
}

TEST_P(Objects, GoWithTheirLastLivingHolder) {
  LocalJob job(3, use_transport);
  job.join();
  const auto shared = job[0].remote<Journal>(0, 0);
  const auto private_to_lost = job[2].remote<Journal>(0, 0);
  const auto on_lost = job[0].remote<Journal>(2, 0);
  on_lost.rpc_sync(&Journal::keep, shared);
  const auto made_by_lost = job[1].rpc_sync(2, make_journal, 0);
  EXPECT_EQ(census.alive(), 4);
  job.drop(2);
  EXPECT_TRUE(census.comes_to(2));
  EXPECT_ERROR(on_lost.rpc_sync(&Journal::caller), worker_lost, "worker2");
  EXPECT_ERROR(private_to_lost.rpc_sync(&Journal::caller), not_initialized);
  EXPECT_EQ(shared.rpc_sync(&Journal::caller), 0);
  EXPECT_EQ(made_by_lost.rpc_sync(&Journal::caller), 1);
}

TEST_P(Objects, GoAtShutdownAndLeaveHarmlessReferences) {
  LocalJob job(2, use_transport);
  job.join();
  const auto journal = job[0].remote<Journal>(1, 0);
  const Future<RRef<Journal>> unread = job[0].rpc_async(1, make_journal, 0);
  std::vector<RRef<Journal>> many(200);
  for (RRef<Journal>& one : many) one = job[1].remote<Journal>(0, 0);
  std::jthread dropper([&] {
    for (; !many.empty(); many.pop_back()) std::this_thread::sleep_for(50us);
  });
  job.shutdown();
  EXPECT_EQ(census.alive(), 0);
  dropper.join();
  EXPECT_EQ(unread.wait().owner().rank, 0);
  EXPECT_ERROR(unread.wait().rpc_sync(&Journal::caller), not_initialized);

  job.join();
  EXPECT_ERROR(journal.rpc_async(&Journal::caller), not_initialized);
  EXPECT_ERROR(job[0].rpc_sync(1, who_calls, {journal}), not_initialized, "RRef");
}

}  // namespace
}  // namespace rollcall::test
