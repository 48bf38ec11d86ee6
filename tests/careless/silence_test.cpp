// No failure and no long wait goes without a line in the log, and a log that nobody reads harms nobody.
#include "careless/fixtures.h"
#include "net/socket.h"

struct Grown {
  double rate = 0;
  double momentum = 0;
};
ROLLCALL_FIELDS(Grown, rate)

struct GrownIntoItsPadding {
  double rate = 0;
  bool is_on = false;
  bool is_new = false;
};
ROLLCALL_FIELDS(GrownIntoItsPadding, rate, is_on)

struct GrownWithAConstructor {
  GrownWithAConstructor() : rate(1) {}
  double rate;
  std::string note;
};
ROLLCALL_FIELDS(GrownWithAConstructor, rate)

struct Marker {};
struct Whole : Marker {
  char letter = 0;
  std::optional<double> rate;
  std::array<short, 3> sizes{};
};
ROLLCALL_FIELDS(Whole, sizes, letter, rate)

struct WholeAggregate {
  std::optional<int> count;
  Whole inner;
  bool is_on = false;
};
ROLLCALL_FIELDS(WholeAggregate, count, inner, is_on)

namespace rollcall::test {
namespace {

void diverge() { throw std::runtime_error("NaN in gradient"); }
ROLLCALL_REGISTER(diverge);

TEST(ADroppedFailure, IsLoggedAtOnceAndThenCounted) {
  const CapturedLog log;
  LocalJob job(2);
  job.join();
  job[1].rpc_async(0, diverge);
  EXPECT_TRUE(log.shows({"dropped", "'diverge'", "NaN in gradient"}));
  for (int i = 0; i < 99; ++i) job[1].rpc_async(0, diverge);
  job.shutdown();
  EXPECT_TRUE(log.shows({"more failures of 'diverge'", "NaN in gradient"}));
  EXPECT_LE(log.count({"diverge"}), 4);
}

TEST(ADroppedFailure, OfAnyKindOfFutureIsLogged) {
  const CapturedLog log;
  LocalJob job(2);
  Event release;
  job[0].serve(kAct, [&] { release.wait(); });
  job.join();
  job[1].rpc_async(to(0).timeout(10ms), kAct);
  EXPECT_TRUE(log.shows({"dropped", "'act'", "timed out"}));  // Though the call has not been answered.
  release.set();
  job[1].rpc_async(0, kAsk).then([](int) {});
  EXPECT_TRUE(log.shows({"dropped", "'ask'"}));
  job[1].rpc_async(0, kAct).then([] { throw std::runtime_error("in a continuation"); });
  EXPECT_TRUE(log.shows({"dropped", "in a continuation"}));
  std::array<std::vector<int>, 2> numbers{{{1}, {1, 2}}};
  const Future<void> seen = job[1].all_reduce_async(numbers[1]);
  job[0].all_reduce_async(numbers[0]);
  EXPECT_TRUE(log.shows({"dropped", "all_reduce"}));
  EXPECT_ERROR(seen.wait(), invalid_argument);
}

TEST(ADroppedFailure, OfAContinuationWhosePromiseWasDroppedIsLogged) {
  const CapturedLog log;
  Promise<void>().future().then([] {});
  EXPECT_TRUE(log.shows({"a future was dropped", "the promise was dropped"}));
}

TEST(ADroppedFailure, ThatWasSeenOrCancelledIsNotLogged) {
  const CapturedLog log;
  LocalJob job(2);
  job[0].serve(kAsk, [] { return rpc_async(1, diverge).then([] { return 1; }); });
  job[0].serve(kAct, [] {
    while (!this_call().cancelled()) std::this_thread::sleep_for(1ms);
  });
  job.join();
  EXPECT_ERROR(job[1].rpc_sync(0, diverge), remote_exception);
  EXPECT_ERROR(job[1].rpc_sync(0, kAsk), remote_exception);
  EXPECT_ERROR(wait_all({job[1].rpc_async(0, diverge), job[1].rpc_async(0, diverge)}), remote_exception);
  const Future<void> call = job[1].rpc_async(0, kAct);
  call.then([] {});
  call.cancel();
  job.shutdown();
  EXPECT_EQ(log.count({}), 0);
}

TEST(ADeadlock, IsLoggedWithThePeerAndTheFunctionOnceForAllThreads) {
  const CapturedLog log;
  const ScopedEnvironment soon(Environment{{"ROLLCALL_WAIT_WARNING", "1"}});
  LocalJob job(3);
  Event release;
  job.each([&](Agent& agent) { agent.serve(kAct, [&] { release.wait(); }); });
  job.join();
  std::vector<std::jthread> waiters;
  waiters.reserve(7);
  for (int i = 0; i < 5; ++i) waiters.emplace_back([&] { job[0].rpc_sync(1, kAct); });
  waiters.emplace_back([&] { wait_any({job[1].rpc_async(0, kAct).then([] {})}); });
  waiters.emplace_back([&] { job[2].group({0, 2}).barrier(); });
  EXPECT_TRUE(log.shows({"'worker0' (rank 0) has waited", "for 'worker1' (rank 1) to answer 'act'"}));
  EXPECT_TRUE(log.shows({"'worker1' (rank 1) has waited", "for 'worker0' (rank 0) to answer 'act'"}));
  EXPECT_TRUE(log.shows({"'worker2' (rank 2) has waited", "in Group::barrier for rank 0"}));
  EXPECT_LT(log.count({"'worker0' (rank 0) has waited"}), 5);
  release.set();
  job[0].group({0, 2}).barrier();
}

TEST(ALongWait, ForRoomOrInAStoreBarrierOrInUnserveIsLogged) {
  const CapturedLog log;
  const ScopedEnvironment soon({{"ROLLCALL_WAIT_WARNING", "50ms"}, {"ROLLCALL_WINDOW_BYTES", "1"}});
  LocalJob job(2);
  MemoryStore store;
  Event started;
  Event release;
  job[0].serve(kAct, [&] {
    started.set();
    release.wait();
  });
  job[0].serve(kAsk, [] { return 1; });
  job.join();
  job[1].rpc_async(0, kAct);
  started.wait();
  const std::jthread for_room([&] { job[1].rpc_sync(0, kAsk); });
  const std::jthread in_unserve([&] { job[0].unserve(kAct); });
  const std::jthread in_barrier([&] { store_barrier(store, "meet", 0, 2, forever); });
  EXPECT_TRUE(log.shows({"for 'worker0' (rank 0) to have room for 'ask'"}));
  EXPECT_TRUE(log.shows({"in unserve()", "'act'"}));
  EXPECT_TRUE(log.shows({"in barrier 'meet' for rank 1"}));
  release.set();
  store_barrier(store, "meet", 1, 2, forever);
}

TEST(ALogThatIsNotRead, LosesNoWorkerAndCountsTheLinesThatItDrops) {
  CapturedLog log(spdlog::level::debug);
  LocalJob job(2, [](Options& options) { options.peer_timeout = 3s; });
  job[1].serve(kAsk, [] { return 1; });
  job.join();
  const WorkerInfo worker = job[1].get_current_worker_info();
  const detail::Address address = *detail::numeric_address({worker.ip, worker.port});
  log.set_paused(true);
  const auto hang_up = [&] {  // The control thread logs each connection that says nothing.
    const detail::Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    return ::connect(socket.get(), address.get(), address.length) == 0;
  };
  for (int i = 0; i < 1200; ++i) ASSERT_TRUE(hang_up());
  std::this_thread::sleep_for(5s);
  EXPECT_TRUE(job[0].is_alive(1));
  log.set_paused(false);
  EXPECT_EQ(job[0].rpc_sync(1, kAsk), 1);
  EXPECT_TRUE(log.shows({"log lines were dropped"}));
}

template <class T>
void send_twice(Agent& agent) {
  for (int i = 0; i < 2; ++i) agent.all_gather(T());
}

TEST(AFieldThatIsNotListed, GetsOneWarning) {
  const CapturedLog log;
  LocalJob job(1);
  job.join();
  send_twice<Grown>(job[0]);
  send_twice<GrownIntoItsPadding>(job[0]);
  send_twice<GrownWithAConstructor>(job[0]);
  send_twice<WholeAggregate>(job[0]);
  send_twice<WorkerInfo>(job[0]);
  for (const char* name : {"Grown seems", "GrownIntoItsPadding", "GrownWithAConstructor"}) {
    EXPECT_EQ(log.count({name, "ROLLCALL_SOME_FIELDS"}), 1) << name;
  }
  EXPECT_EQ(log.count({}), 3);
}

}  // namespace
}  // namespace rollcall::test
