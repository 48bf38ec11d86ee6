// The pool keeps to its limits without jamming, and the library's own threads run no user code.
#include <pthread.h>
#include <unistd.h>

#include <set>

#include "careless/fixtures.h"

namespace {

// Decoding one runs the test's action.
struct Slow {
  static inline std::function<void()> on_decode;
};

}  // namespace

template <>
struct rollcall::Codec<Slow> {
  static std::string describe() { return "slow"; }
  static void encode(Writer&, const Slow&) {}
  static Slow decode(Reader&) {
    Slow::on_decode();
    return {};
  }
};

namespace rollcall::test {
namespace {

// While it lives, the system refuses new threads: their stacks would not fit.
class NoNewThreads {
 public:
  NoNewThreads() {
    ::pthread_getattr_default_np(&usual_);
    pthread_attr_t huge;
    ::pthread_attr_init(&huge);
    ::pthread_attr_setstacksize(&huge, std::size_t{1} << 50);
    ::pthread_setattr_default_np(&huge);
  }
  ~NoNewThreads() {
    ::pthread_setattr_default_np(&usual_);
    ::pthread_attr_destroy(&usual_);
  }

 private:
  pthread_attr_t usual_{};
};

class BlockingHandlers : public testing::Test {
 protected:
  BlockingHandlers() {
    job[0].serve(kAct, [this] { event.future().wait(); });
    job[0].serve(kAsk, [this] { return int{event.set_value()}; });
    job.join();
  }

  // How many of the calls that wait for the last one fail as `overloaded`.
  int count_overloaded(int count) {
    std::vector<Future<void>> calls(count);
    for (Future<void>& call : calls) call = job[1].rpc_async(0, kAct);
    EXPECT_TRUE(job[1].rpc_async(0, kAsk).wait_for(kPatience));
    event.set_value();
    return static_cast<int>(std::ranges::count_if(calls, [](const Future<void>& call) {
      return bool(
          fails_with([&] { call.wait(); }, ErrorCode::remote_exception, {"overloaded", "return a Future"}));
    }));
  }

  const CapturedLog log;
  const Promise<void> event;
  LocalJob job{2, [](Options& options) { options.handler_threads = 64; }};
};

TEST_F(BlockingHandlers, BeyondTheLimitGetMoreThreadsAndAWarning) {
  EXPECT_EQ(count_overloaded(390), 0);
  EXPECT_TRUE(log.shows({"handlers are blocked", "returns a Future"}));
}

TEST_F(BlockingHandlers, FailAsOverloadedWhenTheSystemHasNoMoreThreads) {
  EXPECT_ERROR(job[1].rpc_sync(0, kPush, {}), unknown_function);  // Connects.
  const NoNewThreads refused;
  EXPECT_GT(count_overloaded(20), 0);
}

TEST(HandlerThreads, AreALimitAfterANestedCallToo) {
  constexpr int kCalls = 200;
  LocalJob job(2, [](Options& options) { options.handler_threads = 2; });
  const Promise<int> all_have_asked;
  std::atomic<int> asked{0};
  std::atomic<int> computing{0};
  job[1].serve(kAsk, [&] {
    if (++asked == kCalls) all_have_asked.set_value(0);
    return all_have_asked.future();
  });
  job[0].serve(kAsk, [&] {
    rpc_sync(1, kAsk);
    const int at_once = ++computing;
    std::this_thread::sleep_for(2ms);
    --computing;
    return at_once;
  });
  job.join();
  std::vector<Future<int>> calls(kCalls);
  for (Future<int>& call : calls) call = job[1].rpc_async(0, kAsk);
  // A machine that stalls for half a second looks like a deadlock, and one or two more are then let through.
  EXPECT_LE(std::ranges::max(wait_all(calls)), 4);
}

TEST(HandlerThreads, AreExceededWhereAHandlerHoldsALockAcrossANestedCall) {
  LocalJob job(2, [](Options& options) { options.handler_threads = 2; });
  std::mutex model;
  job[1].serve(kAsk, [] { return 1; });
  job[0].serve(kAsk, [&] {
    const std::lock_guard lock(model);
    return rpc_sync(1, kAsk);
  });
  job.join();
  std::vector<Future<int>> calls(1000);
  for (Future<int>& call : calls) call = job[1].rpc_async(0, kAsk);
  EXPECT_EQ(wait_all(calls), std::vector(calls.size(), 1));
}

TEST(ASlowCodec, HoldsUpNobodyElseWhoWaitsForTheFuture) {
  LocalJob job(2);
  constexpr Function<Slow()> kGive{"give"};
  job[0].serve(kGive, [] {
    std::this_thread::sleep_for(2ms);
    return Slow();
  });
  job.join();
  for (int round = 0; round < 50 && !HasFailure(); ++round) {
    const Future<Slow> result = job[1].rpc_async(0, kGive);
    const auto listener = std::async(std::launch::async, [&] { wait_any({result}); });
    Slow::on_decode = [&] { EXPECT_EQ(listener.wait_for(10s), std::future_status::ready); };
    while (!result.ready()) {
    }
    result.wait();
  }
}

TEST(ContinuationsOutsideAJob, ShareAFewThreads) {
  const Promise<void> start;
  std::vector<Future<pid_t>> threads(10'000);
  for (Future<pid_t>& thread : threads) thread = start.future().then([] { return ::gettid(); });
  start.set_value();
  const std::vector<pid_t> ids = wait_all(threads);
  EXPECT_LT(std::set(ids.begin(), ids.end()).size(), 100U);
}

TEST(ContinuationsOutsideAJob, MayWaitForLaterOnes) {
  const Promise<void> start;
  const Promise<void> last;
  std::vector<Future<void>> all(20);
  for (Future<void>& one : all) one = start.future().then([&] { last.future().wait(); });
  all.push_back(start.future().then([&] { last.set_value(); }));
  start.set_value();
  EXPECT_NO_THROW(wait_all(all));
}

using Deleters = OverATransport;
INSTANTIATE_TEST_SUITE_P(Over, Deleters, every_transport(), name_of_transport);

TEST_P(Deleters, ThatBlockHoldUpNoCallAndNoTimeout) {
  const std::vector<char> bytes(16 << 20);
  std::atomic<int> ended{0};
  const auto lend = [&] {
    return Buffer<char>::adopt(bytes,
                               std::shared_ptr<const void>(&bytes, [&, lender = ::gettid()](const void*) {
                                 if (::gettid() != lender) release.wait();
                                 ++ended;
                               }));
  };
  LocalJob& job = start(3);
  constexpr Function<Buffer<char>(Buffer<char>)> kSwap{"swap"};
  job[0].serve(kSwap, [&](const Buffer<char>&) { return lend(); });
  job[0].serve(kAct, [] {
    while (!this_call().cancelled()) std::this_thread::sleep_for(1ms);
  });
  const Future<Buffer<char>> swapped = job[1].rpc_async(0, kSwap, lend());
  const Future<Buffer<char>> hurried = job[1].rpc_async(to(2).timeout(300us), kSwap, lend());
  EXPECT_TRUE(swapped.wait_for(20s));
  EXPECT_TRUE(hurried.wait_for(20s));
  EXPECT_TRUE(job[1].rpc_async(to(0).timeout(10ms), kAct).wait_for(20s));
  EXPECT_TRUE(job[1].rpc_async(0, kAsk).wait_for(20s));
  release.set();
  EXPECT_TRUE(comes_true([&] { return ended == 3; }));
  job.shutdown();
}

}  // namespace
}  // namespace rollcall::test
