// Agent::stats().

#include <algorithm>
#include <thread>

#include "rpc/calls/handlers.h"
#include "support/job.h"

namespace {

rollcall::test::Event* at_gate = nullptr;
rollcall::test::Event* gate = nullptr;

struct Gated {
  void hold() {
    at_gate->set();
    gate->wait();
  }
  void take(const std::string&) {}
};

}  // namespace

ROLLCALL_REGISTER_CLASS(Gated, Gated(), hold, take);

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;
using Stage = CallInFlight::Stage;

constexpr Function<int(int, int)> kDivide{"divide"};
constexpr Function<void()> kHold{"hold"};

template <class Function>
Function named(std::string_view name, const std::vector<Function>& functions) {
  return functions.at(std::ranges::find(functions, name, &Function::name) - functions.begin());
}

void await_state(const Agent& agent, WorkerState state) {
  stats_once(agent, [state](const Stats& stats) { return stats.state == state; });
}

TEST(Stats, CountCallsErrorsAndBytesOnEveryTransport) {
  for (const char* transport : {"shm", "tcp", "capnp"}) {
    LocalJob job(2, [&](Options& options) { options.transport = transport; });
    job[1].serve(kDivide, [](int a, int b) { return b != 0 ? a / b : throw std::domain_error("by zero"); });
    job.join();
    std::vector<Future<int>> calls;
    calls.reserve(1000);
    for (int i = 0; i < 1000; ++i) calls.push_back(job[0].rpc_async(1, kDivide, i, i % 100));
    for (const Future<int>& call : calls) call.wait_for(kPatience);
    EXPECT_THROW(job[0].rpc_sync(1, kHold), Error);

    const Stats callee = job[1].stats();
    EXPECT_EQ(callee.worker, job[1].get_current_worker_info());
    ASSERT_EQ(callee.functions.size(), 1U);
    const FunctionStats& divide = callee.functions[0];
    EXPECT_EQ(divide.name, "divide");
    EXPECT_EQ(divide.calls, 1000U);
    EXPECT_EQ(divide.running, 0U);
    EXPECT_EQ(divide.errors, 10U);
    EXPECT_EQ(divide.argument_bytes, 8000U);
    EXPECT_EQ(divide.result_bytes, 3960U);
    EXPECT_GT(divide.p50, 0s);
    EXPECT_TRUE(callee.peers.empty() && callee.oldest_calls.empty());

    const Stats caller = job[0].stats();
    ASSERT_EQ(caller.peers.size(), 1U);
    EXPECT_EQ(caller.peers[0].rank, 1);
    EXPECT_EQ(caller.peers[0].transport, transport);
    EXPECT_EQ(caller.peers[0].calls, 1001U);
    EXPECT_EQ(caller.peers[0].errors, 11U);
    EXPECT_EQ(caller.peers[0].in_flight, 0U);
  }
}

TEST(Stats, FollowAWorkerThroughItsStates) {
  LocalJob job(2);
  EXPECT_EQ(job[0].stats().state, WorkerState::outside);
  EXPECT_EQ(stats().state, WorkerState::outside);
  const auto step = [&](void (*action)(Agent&), WorkerState during, WorkerState after) {
    auto first = std::async(std::launch::async, action, std::ref(job[0]));
    await_state(job[0], during);
    action(job[1]);
    first.get();
    EXPECT_EQ(job[0].stats().state, after);
  };
  step([](Agent& agent) { agent.join(); }, WorkerState::joining, WorkerState::running);
  step([](Agent& agent) { agent.barrier(); }, WorkerState::in_barrier, WorkerState::running);
  step([](Agent& agent) { agent.shutdown(); }, WorkerState::shutting_down, WorkerState::outside);
}

TEST(Stats, ShowTheOldestCallsAtBothEnds) {
  Event released;
  LocalJob job(2, [](Options& options) { options.handler_threads = 2; });
  job[1].serve(kHold, [&] { released.wait(); });
  job.join();
  std::vector<Future<void>> calls;
  calls.reserve(20);
  calls.push_back(job[0].rpc_async(1, kHold));
  stats_once(job[1], [](const Stats& stats) {
    return !stats.oldest_calls.empty() && stats.oldest_calls[0].age >= 50ms &&
           stats.functions[0].running == 1;
  });
  // The caller's clock moves in ticks of the kernel, so it may be behind the callee's.
  stats_once(job[0], [](const Stats& stats) { return stats.oldest_calls.at(0).age >= 50ms; });
  for (int i = 1; i < 20; ++i) calls.push_back(job[0].rpc_async(1, kHold));
  calls.back().cancel();

  const Stats caller = job[0].stats();
  released.set();
  wait_all(std::vector(calls.begin(), calls.end() - 1));
  EXPECT_EQ(caller.peers.at(0).in_flight, 19U);
  EXPECT_EQ(caller.peers[0].oldest_function, "hold");
  ASSERT_EQ(caller.oldest_calls.size(), 8U);
  EXPECT_EQ(caller.oldest_calls[0].stage, Stage::sent);
  EXPECT_EQ(caller.oldest_calls[0].age, caller.peers[0].oldest_age);
  EXPECT_GE(caller.oldest_calls[0].age - caller.oldest_calls[1].age, 49ms);
  EXPECT_TRUE(job[0].stats().oldest_calls.empty());
}

// One method is held up, the next calls fill the queue behind it, and the rest have no credit.
TEST(Stats, TellTheWaitForCreditAndTheQueueFromTheHandler) {
  Event held;
  Event released;
  at_gate = &held;
  gate = &released;
  LocalJob job(2, [](Options& options) { options.max_queued_bytes = 4 << 20; });
  job.join();
  const RRef<Gated> object = job[0].remote<Gated>(1);
  std::vector<Future<void>> calls(17);
  calls[0] = object.rpc_async(&Gated::hold);
  held.wait();
  for (int i = 1; i < 17; ++i) calls[i] = object.rpc_async(&Gated::take, std::string(1 << 20, 'x'));
  for (const auto& [rank, stage] : {std::pair(0, Stage::held), std::pair(1, Stage::queued)}) {
    const auto is_old = [stage = stage](const CallInFlight& call) {
      return call.stage == stage && call.age >= 120ms;
    };
    stats_once(job[rank],
               [&](const Stats& stats) { return std::ranges::any_of(stats.oldest_calls, is_old); });
  }
  const FunctionStats waiting = named("rollcall.object.Gated.take", job[1].stats().functions);
  released.set();
  wait_all(calls);
  EXPECT_EQ(waiting.running, 0U);
  EXPECT_GT(waiting.queued, 0U);

  const Stats::CalledFunction made = named("rollcall.object.Gated.take", job[0].stats().called);
  EXPECT_EQ(made.latency.count, 16U);
  EXPECT_GE(made.credit_wait.p99, 90ms);
  EXPECT_GT(made.latency.sum, made.credit_wait.sum);
  EXPECT_EQ(named("rollcall.object.Gated.hold", job[0].stats().called).credit_wait.sum, 0s);

  const FunctionStats served = named("rollcall.object.Gated.take", job[1].stats().functions);
  EXPECT_EQ(served.queued, 0U);
  EXPECT_GE(served.queue_time.p99, 90ms);
  EXPECT_LT(served.handler_time.p50, served.queue_time.p99);
  EXPECT_GE(named("rollcall.object.Gated.hold", job[1].stats().functions).handler_time.sum, 90ms);
}

TEST(Stats, DoNotCountACallThatIsAnsweredButNotLookedAt) {
  LocalJob job(2);
  job[1].serve(kHold, [] {});
  job.join();
  job[0].rpc_sync(1, kHold);
  const Future<void> ignored = job[0].rpc_async(1, kHold);
  stats_once(job[0], [](const Stats& stats) { return stats.peers.at(0).in_flight == 0; });
}

TEST(Stats, TimeAHandlerUntilItsFutureIsComplete) {
  LocalJob job(1);
  const Promise<void> promise;
  Event started;
  job[0].serve(kHold, [&] {
    started.set();
    return promise.future();
  });
  job.join();
  const Future<void> call = job[0].rpc_async(0, kHold);
  started.wait();
  std::this_thread::sleep_for(50ms);
  EXPECT_EQ(std::ranges::count(job[0].stats().oldest_calls, Stage::running, &CallInFlight::stage), 1);
  Promise<void>(promise).set_value();
  call.wait();
  EXPECT_GT(job[0].stats().functions[0].p50, 46ms);
}

// Made-up times, as a machine under load would blur real ones.
FunctionStats figures_for(const std::function<std::chrono::nanoseconds(int)>& time_of_call) {
  detail::Handlers handlers;
  handlers.serve(kHold.id(), detail::make_handler<void>([] {}));
  for (int call = 0; call < 64000; ++call) {
    handlers.finish(handlers.start(kHold.id().hash, 0), {{}, time_of_call(call), time_of_call(call)}, false,
                    0);
  }
  return handlers.stats().at(0);
}

TEST(Stats, WeighSampledTimesByTheCallsThatTheyStandFor) {
  // Nearly every slow call is timed and few quick ones are, so most samples are slow.
  const FunctionStats bursts = figures_for([](int call) { return call % 1000 < 200 ? 10000us : 2us; });
  EXPECT_NEAR(bursts.p50.count(), 2e-6, 0.07 * 2e-6);
  EXPECT_NEAR(bursts.p99.count(), 1e-2, 0.07 * 1e-2);
  EXPECT_NEAR(figures_for([](int call) { return call % 16000 < 80 ? 10000us : 2us; }).p99.count(), 2e-6,
              2e-7);

  for (int phase = 0; phase < 16; ++phase) {
    const FunctionStats rhythm = figures_for([phase](int call) { return call % 16 == phase ? 50us : 1us; });
    EXPECT_NEAR(rhythm.p50.count(), 1e-6, 0.07 * 1e-6) << phase;
    EXPECT_NEAR(rhythm.p99.count(), 50e-6, 0.07 * 50e-6) << phase;
  }
  EXPECT_GT(figures_for([](int) { return std::chrono::years(1); }).p50, std::chrono::days(12));
}

TEST(Stats, CanBeReadThroughoutAJobsLife) {
  LocalJob job(2);
  job[1].serve(kDivide, [](int a, int b) { return a / b; });
  const std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (const int rank : {0, 1}) EXPECT_LE(job[rank].stats().oldest_calls.size(), 16U);
      std::this_thread::yield();
    }
  });
  job.join();
  std::vector<Future<int>> calls;
  calls.reserve(3000);
  for (int i = 0; i < 3000; ++i) calls.push_back(job[0].rpc_async(1, kDivide, i, 1));
  wait_all(calls);
  EXPECT_EQ(job[1].stats().functions.at(0).calls, 3000U);
  job.shutdown();
}

}  // namespace
}  // namespace rollcall::test
