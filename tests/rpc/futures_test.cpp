#include <atomic>
#include <thread>

#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;

int square(int value) { return value * value; }
ROLLCALL_REGISTER(square);

Future<int> sum_of_squares(const std::vector<int>& values) {
  const WorkerInfo caller = this_call().caller();
  int sum = 0;
  for (const int value : values) sum += co_await rpc_async(caller, square, value);
  if (sum == 0) throw std::runtime_error("nothing to add");
  co_return this_call().caller() == caller ? sum + 1000 * rank() : -1;
}
ROLLCALL_REGISTER(sum_of_squares);

std::exception_ptr failure(const char* text) {
  return std::make_exception_ptr(Error(ErrorCode::unavailable, text));
}

TEST(Futures, WaitRepeatsAndGetTakes) {
  const Promise<std::string> promise;
  const Future<std::string> future = promise.future();
  EXPECT_FALSE(future.ready() || future.wait_for(-1s) || future.wait_for(1ms));
  const std::jthread setter([promise] { promise.set_value("done"); });
  EXPECT_EQ(future.wait() + promise.future().wait(), "donedone");
  EXPECT_FALSE(promise.set_value("again") || promise.set_exception(failure("late")));
  EXPECT_EQ(future.get(), "done");
  EXPECT_ERROR(future.wait(), invalid_argument, "get()");
  EXPECT_ERROR(Future<int>().wait(), invalid_argument, "empty");
}

TEST(Futures, FailWhenCancelledOrWhenTheLastPromiseGoes) {
  std::optional<Promise<void>> first(std::in_place);
  std::optional<Promise<void>> second = first;
  const Future<void> future = first->future();
  first.reset();
  EXPECT_FALSE(future.ready());
  second.reset();
  EXPECT_ERROR(future.wait(), cancelled, "dropped");

  const Promise<int> promise;
  promise.future().cancel();
  EXPECT_FALSE(promise.set_value(1));
  EXPECT_ERROR(promise.future().get(), cancelled);
}

TEST(Futures, ThenChainsFlattensAndSkipsOnFailure) {
  const Promise<std::unique_ptr<int>> start;
  const Promise<std::string> inner;
  const auto setter = std::this_thread::get_id();
  const Future<std::size_t> chain = start.future()
                                        .then([&](std::unique_ptr<int> value) {
                                          EXPECT_NE(std::this_thread::get_id(), setter);
                                          inner.set_value(std::string(*value, 'x'));
                                        })
                                        .then([&] { return inner.future(); })
                                        .then([](const std::string& text) { return text.size(); });
  start.set_value(std::make_unique<int>(3));
  EXPECT_EQ(chain.wait(), 3U);
  const Future<void> failed =
      chain.then([](std::size_t) -> int { throw std::range_error("no"); }).then([](int) {
        ADD_FAILURE() << "ran after a failure";
      });
  EXPECT_THROW(failed.wait(), std::range_error);
}

TEST(Futures, WaitAllWaitsForAllAndThrowsTheFirstFailureByIndex) {
  const std::vector<Promise<int>> promises(3);
  const std::vector futures{promises[0].future(), promises[1].future(), promises[2].future()};
  promises[1].set_exception(failure("second"));
  EXPECT_EQ(wait_any(futures), 1U);
  promises[0].set_exception(failure("first"));
  auto waiter = std::async(std::launch::async, [&] { wait_all(futures); });
  EXPECT_EQ(waiter.wait_for(10ms), std::future_status::timeout);
  promises[2].set_value(2);
  EXPECT_ERROR(waiter.get(), unavailable, "first");
  EXPECT_EQ(wait_all({futures[2], futures[2]}), (std::vector{2, 2}));
  EXPECT_TRUE(wait_all(std::vector<Future<int>>()).empty());
  EXPECT_ERROR(wait_any(std::vector<Future<int>>()), invalid_argument, "no futures");
}

TEST(Futures, OfCallsContinueOnTheirAgentAndOutliveIt) {
  Future<int> kept;
  {
    LocalJob job(2);
    job.join();
    const Promise<int> never;
    kept = job[1].rpc_async(0, square, 3);
    EXPECT_EQ(wait_any({never.future(), kept}), 1U);
    EXPECT_EQ(kept.then([](int value) { return rpc_sync(0, square, value) + rank(); }).wait(), 82);
  }
  kept.cancel();
  EXPECT_EQ(kept.then([](int value) { return -value; }).wait(), -9);
}

TEST(Coroutines, AreHandlersThatKeepTheirCallAndAgent) {
  LocalJob job(2);
  job.join();
  EXPECT_EQ(job[0].rpc_sync(1, sum_of_squares, {1, 2, 3}), 1014);
  EXPECT_ERROR(job[0].rpc_sync(1, sum_of_squares, {0}), remote_exception, "nothing to add");
  const auto catching = [](Agent& agent) -> Future<ErrorCode> {
    try {
      co_await agent.rpc_async(1, Function<void()>("absent"));
    } catch (const Error& error) {
      co_return error.code();
    }
    co_return ErrorCode::unavailable;
  };
  EXPECT_EQ(catching(job[0]).wait(), ErrorCode::unknown_function);
}

TEST(Coroutines, TenThousandWaitAtOnceOnTwoThreads) {
  constexpr int kCount = 10'000;
  constexpr Function<int(int)> kMeet{"meet"};
  const Promise<int> everyone_waits;
  std::atomic<int> waiting{0};
  LocalJob job(2, [](Options& options) {
    options.handler_threads = 2;
    options.max_blocked_threads = 1;
  });
  job[1].serve(kMeet, [&](int number) -> Future<int> {
    if (++waiting == kCount) everyone_waits.set_value(kCount);
    co_return number + co_await everyone_waits.future();
  });
  job.join();
  std::vector<Future<int>> calls;
  calls.reserve(kCount);
  for (int i = 0; i < kCount; ++i) calls.push_back(job[0].rpc_async(1, kMeet, i));
  for (int i = 0; i < kCount; ++i) ASSERT_EQ(calls[i].get(), kCount + i);
}

}  // namespace
}  // namespace rollcall::test
