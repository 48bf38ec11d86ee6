// What a call promises, over every transport.
#include <algorithm>
#include <atomic>
#include <numeric>
#include <thread>

#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;

int add(int a, int b) { return a + b; }
ROLLCALL_REGISTER(add);

template <class T>
T twice(const T& value) {
  return value + value;
}
ROLLCALL_REGISTER_AS("twice_text", twice<std::string>);

int never_registered() { return 0; }

int bounce(int depth) { return depth == 0 ? 0 : 1 + rpc_sync(1 - rank(), bounce, depth - 1); }
ROLLCALL_REGISTER(bounce);

Buffer<std::uint32_t> reversed(std::span<const std::uint32_t> values) {
  Buffer<std::uint32_t> result(values.size());
  std::reverse_copy(values.begin(), values.end(), result.begin());
  return result;
}
ROLLCALL_REGISTER(reversed);

std::vector<char> filler(std::size_t size) { return std::vector<char>(size, 'x'); }
ROLLCALL_REGISTER(filler);

constexpr Function<void()> kAct{"act"};
constexpr Function<void()> kBlock{"block"};
constexpr Function<int()> kAsk{"ask"};
constexpr Function<bool(std::span<const std::uint32_t>)> kInspect{"inspect"};

std::vector<std::uint32_t> counting(std::size_t size) {
  std::vector<std::uint32_t> values(size);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

bool counts_up(std::span<const std::uint32_t> values) {
  return std::ranges::equal(values, counting(values.size()));
}

void wait_until_cancelled() {
  while (!this_call().cancelled()) std::this_thread::sleep_for(1ms);
}

class Calls : public testing::TestWithParam<std::string> {
 protected:
  void start(const std::function<void(Options&)>& adjust = {}, int size = 2) {
    const std::string transport = GetParam().substr(0, GetParam().find('_'));
    if (GetParam().starts_with("shm_")) {
      single_copy_.emplace(Environment{{"ROLLCALL_SINGLE_COPY", GetParam() == "shm_ring" ? "off" : "on"}});
    }
    job_.emplace(size, [&](Options& options) {
      options.transport = transport;
      options.tls = GetParam().ends_with("_tls");
      if (*options.tls) options.token = "secret";
      if (adjust) adjust(options);
    });
    job_->join();
    ASSERT_EQ(caller().rpc_sync(1, add, 2, 3), 5);
    ASSERT_EQ(caller().transport_to(1), transport);
  }

  // Takes the callee's only thread until release_ is set.
  Future<void> occupy_callee() {
    callee().serve(kBlock, [this] {
      started_.set();
      release_.wait();
    });
    Future<void> blocked = caller().rpc_async(1, kBlock);
    started_.wait();
    return blocked;
  }

  void TearDown() override {
    release_.set();
    job_.reset();
  }

  Agent& caller() { return (*job_)[0]; }
  Agent& callee() { return (*job_)[1]; }

  std::optional<ScopedEnvironment> single_copy_;
  Event started_;
  Event release_;
  std::atomic<int> runs_{0};
  std::optional<LocalJob> job_;
};

INSTANTIATE_TEST_SUITE_P(Over, Calls,
                         testing::Values("tcp", "shm", "shm_ring", "shm_loans", "capnp", "tcp_tls",
                                         "capnp_tls"),
                         [](const auto& info) { return info.param; });

TEST_P(Calls, ReachAWorkerByNameRankOrInfoAndOneself) {
  start();
  EXPECT_EQ(caller().rpc_sync("worker1", twice<std::string>, "ab"), "abab");
  EXPECT_EQ(caller().rpc_async(caller().get_worker_info(1), add, 1, 1).wait(), 2);
  EXPECT_EQ(callee().rpc_sync(std::size_t{0}, add, 'a', true), 98);
  EXPECT_EQ(caller().rpc_sync(0, add, 4, 4), 8);
  EXPECT_EQ(caller().rpc_sync(0, reversed, counting(100'000))[0], 99'999U);
}

TEST_P(Calls, EachFailureHasItsCodeAndNamesItsCause) {
  start();
  callee().serve(kAct, [] { throw Error(ErrorCode::timeout, "the oven is cold"); });
  callee().serve(kAsk, []() -> int { throw 7; });
  EXPECT_ERROR(caller().rpc_sync("nobody", add, 1, 1), unknown_worker, "'nobody'", "'worker1'");
  EXPECT_ERROR(caller().rpc_sync(2, add, 1, 1), unknown_worker, "rank 2");
  EXPECT_ERROR(caller().rpc_sync(1, never_registered), unknown_function, "ROLLCALL_REGISTER");
  EXPECT_ERROR(caller().rpc_sync(1, Function<void()>("absent")), unknown_function, "'absent'", "'worker1'");
  EXPECT_ERROR(caller().rpc_sync(1, Function<int(float, int)>("add"), 1, 1), signature_mismatch, "'add'",
               "(i32,i32)->i32", "(f32,i32)->i32");
  EXPECT_ERROR(caller().rpc_sync(1, kAct), remote_exception, "'act'", "'worker1'", "the oven is cold");
  EXPECT_ERROR(caller().rpc_sync(1, kAsk), remote_exception, "not a std::exception");
  try {
    caller().rpc_sync(1, kAct);
  } catch (const Error& error) {
    EXPECT_EQ(error.worker(), "worker1");
  }
  EXPECT_EQ(caller().rpc_sync(1, add, 1, 1), 2);
}

TEST_P(Calls, ManyPipelinedOnesEachGetTheirOwnResult) {
  start();
  std::vector<Future<int>> futures;
  futures.reserve(5000);
  for (int i = 0; i < 5000; ++i) futures.push_back(caller().rpc_async(1, add, i, i));
  const std::vector<int> sums = wait_all(futures);
  for (int i = 0; i < 5000; ++i) ASSERT_EQ(sums[i], 2 * i);
}

TEST_P(Calls, RunThoughNobodyWaitsForThem) {
  start();
  callee().serve(kAct, [this] {
    if (++runs_ == 10) started_.set();
  });
  for (int i = 0; i < 10; ++i) caller().rpc_async(1, kAct);
  started_.wait();
  const Future<int> polled = caller().rpc_async(1, add, 1, 2);
  while (!polled.ready()) std::this_thread::yield();
  caller().rpc_async(1, add, 1, 2).then([this](int) { release_.set(); });
  release_.wait();
  EXPECT_EQ(runs_, 10);
}

TEST_P(Calls, CarryArraysOfEverySizeAroundTheLimitsOfAPiece) {
  start();
  for (const std::size_t bytes :
       {0, 40, 64 << 10, 128 << 10, 256 << 10, 320 << 10, 1 << 20, 2 << 20, 5 << 20}) {
    for (const std::size_t count : {bytes / 4, bytes / 4 + 1, std::max<std::size_t>(bytes / 4, 2) - 2}) {
      const std::vector<std::uint32_t> values = counting(count);
      const Buffer<std::uint32_t> result = caller().rpc_sync(1, reversed, values);
      ASSERT_TRUE(std::equal(values.rbegin(), values.rend(), result.begin(), result.end())) << count;
    }
  }
}

TEST_P(Calls, CopyTheArgumentsOfAnAsynchronousCall) {
  start();
  callee().serve(kInspect, counts_up);
  std::vector<Future<bool>> intact;
  for (int i = 0; i < 8; ++i) {
    std::vector<std::uint32_t> values = counting(300'000);
    intact.push_back(caller().rpc_async(1, kInspect, values));
    std::ranges::fill(values, 7);
  }
  EXPECT_EQ(wait_all(intact), std::vector<bool>(8, true));
}

TEST_P(Calls, ThatTimeOutMidWayNeverRunOnFreedArguments) {
  start();
  std::atomic<int> damaged{0};
  callee().serve(kInspect,
                 [&](std::span<const std::uint32_t> values) { return (damaged += !counts_up(values)) == 0; });
  const std::vector<std::uint32_t> original = counting(2'000'000);
  for (int i = 1; i <= 12; ++i) {
    std::vector<std::uint32_t> values = original;
    try {
      caller().rpc_sync(to(1).timeout(i * i * 20us), kInspect, values);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::timeout) << error.what();
    }
    std::ranges::fill(values, 7);
  }
  EXPECT_TRUE(caller().rpc_sync(1, kInspect, original));
  job_->shutdown();
  EXPECT_EQ(damaged, 0);
}

TEST_P(Calls, OverTheLimitFailAloneAmongSmallOnes) {
  start(
      [](Options& options) {
        options.max_call_bytes = std::vector{3 << 20, 1 << 20, 8 << 20}[*options.rank];
      },
      3);
  const Future<int> before = caller().rpc_async(1, add, 1, 1);
  EXPECT_ERROR(caller().rpc_sync(1, reversed, counting(1 << 20)), too_large, "'reversed'", "arguments",
               "3145728");
  EXPECT_ERROR(caller().rpc_sync(1, reversed, counting(1 << 19)), too_large, "arguments", "1048576");
  EXPECT_ERROR(caller().rpc_sync(1, filler, 2 << 20), too_large, "result", "1048576");
  EXPECT_ERROR(caller().rpc_sync(2, filler, 4 << 20), too_large, "result", "3145728");
  EXPECT_EQ(before.wait() + caller().rpc_sync(1, add, 1, 1) + caller().rpc_sync(2, add, 1, 1), 6);
}

TEST_P(Calls, PassAHandlerThatBlocks) {
  start();
  const Future<void> blocked = occupy_callee();
  EXPECT_EQ(caller().rpc_sync(1, add, 1, 1), 2);
  EXPECT_FALSE(blocked.ready());
}

TEST_P(Calls, PassAHandlerThatWasQuickUntilNow) {
  start();
  callee().serve(kAsk, [this] {
    if (++runs_ == 100) release_.wait();
    return 0;
  });
  for (int i = 0; i < 99; ++i) caller().rpc_sync(1, kAsk);
  const Future<int> blocked = caller().rpc_async(1, kAsk);
  while (runs_ < 100) EXPECT_EQ(caller().rpc_sync(1, add, 1, 1), 2);
  EXPECT_EQ(caller().rpc_sync(1, add, 1, 1), 2);
  EXPECT_FALSE(blocked.ready());
}

TEST_P(Calls, TimeOutAndTellTheirHandler) {
  start();
  callee().serve(kAct, [] {
    EXPECT_TRUE(this_call().deadline());
    wait_until_cancelled();
  });
  EXPECT_ERROR(caller().rpc_sync(to("worker1").timeout(50ms), kAct), timeout, "'act'", "'worker1'");
  EXPECT_ERROR(caller().rpc_sync(to(1).deadline(std::chrono::system_clock::now() - 1s), add, 1, 1), timeout,
               "'add'");
  EXPECT_EQ(caller().rpc_sync(to(1).timeout(forever), add, 1, 1), 2);
}

// The thread that polls may take both replies from the socket, and stop looking after the first.
TEST_P(Calls, ThatOneThreadPollsForHoldUpNoOther) {
  start([](Options& options) { options.handler_threads = 1; });
  for (int round = 0; round < 200; ++round) {
    const auto polled = caller().rpc_async(1, filler, std::size_t{20} << 10);
    const auto done = std::make_shared<Event>();
    const auto other =
        caller().rpc_async(1, filler, std::size_t{30} << 10).then([done](const std::vector<char>&) {
          done->set();
        });
    while (!polled.ready()) std::this_thread::yield();
    done->wait();
    EXPECT_EQ(polled.get().size(), 20U << 10);
  }
}

TEST_P(Calls, CanBeCancelledWhileTheyRun) {
  start();
  callee().serve(kAct, [this] {
    started_.set();
    wait_until_cancelled();
    release_.set();
  });
  const Future<void> call = caller().rpc_async(1, kAct);
  started_.wait();
  call.cancel();
  EXPECT_TRUE(call.ready());
  EXPECT_ERROR(call.wait(), cancelled, "'act'");
  release_.wait();
}

TEST_P(Calls, ThatExpireOrAreCancelledInAQueueNeverStart) {
  start([](Options& options) { options.handler_threads = 1; });
  callee().serve(kAct, [this] { ++runs_; });
  occupy_callee();
  caller().rpc_async(1, kAct).cancel();
  EXPECT_ERROR(caller().rpc_sync(to(1).timeout(200ms), kAct), timeout);
  // Once the callee has a later call and no other in its queue, it has received and dropped those two.
  const Future<int> later = caller().rpc_async(1, add, 1, 1);
  stats_once(callee(), [](const Stats& stats) {
    const auto queued = [&](const char* name) {
      return std::ranges::count(stats.oldest_calls, name, &CallInFlight::function);
    };
    return queued("add") == 1 && queued("act") == 0;
  });
  release_.set();
  EXPECT_EQ(later.wait(), 2);
  job_->shutdown();
  EXPECT_EQ(runs_, 0);
}

TEST_P(Calls, PassTheirDeadlineAndCallerOn) {
  start();
  const auto deadline = std::chrono::steady_clock::now() + 1h;
  caller().serve(kAsk, [&] {
    const CallContext call = this_call();
    EXPECT_EQ(call.caller(), call.agent().get_worker_info(1));
    return static_cast<int>(
        std::chrono::round<std::chrono::minutes>(call.deadline().value() - deadline).count());
  });
  callee().serve(kAsk, [] { return rpc_sync(to(0).timeout(5h), kAsk); });
  EXPECT_EQ(caller().rpc_sync(to(1).deadline(deadline), kAsk), 0);
  EXPECT_ERROR(this_call(), invalid_argument, "outside a handler");
}

TEST_P(Calls, NestUpToALimitAndThenAreOverloaded) {
  start([](Options& options) {
    options.handler_threads = 1;
    options.max_blocked_threads = 10;
  });
  EXPECT_ERROR(caller().rpc_sync(1, bounce, 1000), remote_exception, "overloaded",
               "ROLLCALL_MAX_BLOCKED_THREADS");
  EXPECT_EQ(caller().rpc_sync(1, bounce, 18), 18);
}

TEST_P(Calls, WaitForRoomInTheWindow) {
  start([](Options& options) {
    options.handler_threads = 1;
    options.window_bytes = 10 * 2048;
  });
  callee().serve(kAct, [this] { ++runs_; });
  caller().serve(kAsk, [] {
    EXPECT_ERROR(rpc_sync(to(1).timeout(20ms), kAct), timeout, "'worker1'", "before it was sent");
    return 0;
  });
  std::vector<Future<void>> calls{occupy_callee()};
  for (int i = 0; i < 9; ++i) calls.push_back(caller().rpc_async(1, kAct));
  EXPECT_ERROR(caller().rpc_async(to(1).timeout(20ms), kAct).wait(), timeout, "before it was sent");
  caller().rpc_sync(0, kAsk);
  const auto large = caller().rpc_async(1, reversed, counting(100'000));  // An empty window admits any call.
  release_.set();
  for (int i = 0; i < 500; ++i) calls.push_back(caller().rpc_async(1, kAct));
  wait_all(calls);
  EXPECT_EQ(runs_, 509);
  EXPECT_EQ(large.wait().size(), 100'000U);
}

TEST_P(Calls, WhoseHandlerReturnsAFutureHoldNoThread) {
  start([](Options& options) { options.handler_threads = 1; });
  const Promise<void> go;
  callee().serve(kInspect, [&](std::span<const std::uint32_t> values) {
    if (++runs_ == 500) go.set_value();
    return go.future().then([values] { return counts_up(values); });
  });
  callee().serve(kAsk, [] { return Promise<int>().future(); });
  std::vector<Future<bool>> intact;
  intact.reserve(500);
  for (int i = 0; i < 500; ++i) intact.push_back(caller().rpc_async(1, kInspect, counting(i)));
  EXPECT_EQ(wait_all(intact), std::vector<bool>(500, true));
  EXPECT_ERROR(caller().rpc_sync(1, kAsk), remote_exception, "promise was dropped");
}

TEST(AHandlersFuture, MayBeCompletedAndDroppedAsTheHandlerReturns) {
  constexpr int kCalls = 1000;
  LocalJob job(1);
  std::atomic<Promise<int>*> handed{nullptr};
  job[0].serve(kAsk, [&] {
    auto promise = std::make_unique<Promise<int>>();
    Future<int> future = promise->future();
    handed = promise.release();
    return future;
  });
  job.join();
  for (int call = 0; call < kCalls; ++call) {
    const Future<int> answer = job[0].rpc_async(0, kAsk);
    while (handed == nullptr) std::this_thread::yield();
    std::unique_ptr<Promise<int>>(handed.exchange(nullptr))->set_value(call);
    ASSERT_EQ(answer.wait(), call);
  }
}

TEST_P(Calls, EndBeforeUnserveReturns) {
  start();
  const Future<void> blocked = occupy_callee();
  EXPECT_ERROR(callee().serve(kBlock, [] {}), invalid_argument, "'block'", "already served");
  EXPECT_ERROR(callee().serve(Function<void()>("add"), [] {}), invalid_argument, "already registered");
  auto unserved = std::async(std::launch::async, [this] { callee().unserve(kBlock); });
  EXPECT_EQ(unserved.wait_for(20ms), std::future_status::timeout);
  release_.set();
  unserved.get();
  blocked.wait();
  EXPECT_ERROR(caller().rpc_sync(1, kBlock), unknown_function, "'block'");
  callee().serve(kBlock, [] { unserve(kBlock); });
  EXPECT_ERROR(caller().rpc_sync(1, kBlock), remote_exception, "its own handler");
}

TEST_P(Calls, ToAWorkerThatLeavesFailWithItsName) {
  start({}, 3);
  callee().serve(kAct, [this] {
    started_.set();
    wait_until_cancelled();
  });
  const Promise<int> never;
  callee().serve(kAsk, [&] { return never.future(); });
  const Future<int> pending = (*job_)[2].rpc_async(1, kAsk);
  const Future<void> interrupted = caller().rpc_async(1, kAct);
  started_.wait();
  job_->drop(1);
  EXPECT_ERROR(interrupted.wait(), worker_lost, "'worker1'", "'act'");
  EXPECT_ERROR(pending.wait(), worker_lost, "'worker1'", "'ask'");
  EXPECT_ERROR(caller().rpc_sync(1, add, 1, 1), worker_lost, "'worker1'");
  EXPECT_FALSE(caller().is_alive("worker1"));
  EXPECT_EQ(caller().rpc_sync(2, add, 1, 1), 2);
}

}  // namespace
}  // namespace rollcall::test
