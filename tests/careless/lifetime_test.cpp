// All that a handler can touch lives until its result is complete, whenever its worker leaves.
#include "careless/fixtures.h"

namespace {

// What happens to a model and its coroutines, in order.
struct Story {
  void add(const std::string& event) {
    const std::lock_guard lock(mutex);
    text += event + ' ';
  }
  std::string read() {
    const std::lock_guard lock(mutex);
    return text;
  }

  std::mutex mutex;
  std::string text;
  rollcall::Promise<void> event;
  rollcall::test::Event suspended;
  std::coroutine_handle<> elsewhere;
};
Story* story = nullptr;

struct Mention {
  ~Mention() { story->add(name); }
  const char* name;
};

// An executor that the library knows nothing of.
struct Elsewhere : std::suspend_always {
  void await_suspend(std::coroutine_handle<> coroutine) const { story->elsewhere = coroutine; }
};

struct Model {
  rollcall::Future<void> step() {
    const Mention outer{"outer"};
    const rollcall::Future<void> inner = substep();
    story->suspended.set();
    co_await inner;
    story->add("resumed");
  }
  rollcall::Future<void> substep() {
    const Mention inner{"inner"};
    const rollcall::Future<void> event = story->event.future();
    co_await event;
    story->add("resumed");
  }
  rollcall::Future<void> await_own_promise() {
    const rollcall::Future<void> next = update.future();
    story->suspended.set();
    co_await next;
  }
  rollcall::Future<void> lend_a_local() {
    const Mention local{"local"};
    const rollcall::Future<void> inner = use_elsewhere(local);
    story->suspended.set();
    co_await inner;
  }
  static rollcall::Future<void> use_elsewhere(const Mention& lent) {
    co_await Elsewhere{};
    story->add(std::string("used-") + lent.name);
  }
  // It tells only once the coroutine has suspended: a collective that had failed by then would not suspend
  // it.
  rollcall::Future<void> reduce() {
    rollcall::Future<void> done = await_a_sum();
    story->suspended.set();
    return done;
  }
  static rollcall::Future<void> await_a_sum() {
    const Mention frame{"frame"};
    std::vector<float> numbers(1 << 18);
    const rollcall::Future<void> sum = rollcall::all_reduce_async(numbers);
    co_await sum;
    story->add("resumed");
  }
  rollcall::Future<void> later(std::span<const char> text) {
    rollcall::Future<void> done = story->event.future().then(
        [this, text] { story->add(weights + std::string(text.begin(), text.end())); });
    story->suspended.set();
    return done;
  }

  rollcall::Promise<void> update;
  std::string weights = std::string(40, 'w');
  Mention self{"model"};
};

}  // namespace
ROLLCALL_REGISTER_CLASS(Model, Model(), step, await_own_promise, lend_a_local, reduce, later);

namespace rollcall::test {
namespace {

class ALeavingWorker : public testing::Test {
 protected:
  ALeavingWorker() {
    story = &told;
    job.join();
  }

  void leave_during(const Future<void>& call) {
    told.suspended.wait();
    job.drop(1);
    EXPECT_ERROR(call.wait(), worker_lost);
  }

  Story told;
  LocalJob job{2};
};

TEST_F(ALeavingWorker, DestroysItsCoroutinesInnermostFirstAndThenItsObjects) {
  const RRef<Model> model = job[0].remote<Model>(1);
  leave_during(model.rpc_async(&Model::step));
  EXPECT_EQ(told.read(), "inner outer model ");
  told.event.set_value();
  told.event.future().then([] {}).wait();
  EXPECT_EQ(told.read(), "inner outer model ");
}

TEST_F(ALeavingWorker, DestroysAnObjectWhoseCoroutineAwaitsTheObjectsOwnPromise) {
  const RRef<Model> model = job[0].remote<Model>(1);
  leave_during(model.rpc_async(&Model::await_own_promise));
  EXPECT_EQ(told.read(), "model ");
}

TEST_F(ALeavingWorker, KeepsACoroutineWhoseInnerOneIsWithAnotherExecutor) {
  const RRef<Model> model = job[0].remote<Model>(1);
  leave_during(model.rpc_async(&Model::lend_a_local));
  ASSERT_EQ(told.read(), "");
  told.elsewhere.resume();
  EXPECT_TRUE(comes_true([&] { return told.read() == "used-local local model "; })) << told.read();
}

TEST_F(ALeavingWorker, StopsACoroutinesCollectiveAndDoesNotResumeIt) {
  const RRef<Model> model = job[0].remote<Model>(1);
  leave_during(model.rpc_async(&Model::reduce));
  EXPECT_EQ(told.read(), "frame model ");
}

TEST_F(ALeavingWorker, KeepsTheObjectAndArgumentsOfAResultThatIsPending) {
  const RRef<Model> model = job[0].remote<Model>(1);
  leave_during(model.rpc_async(&Model::later, std::string(100, 'a')));
  ASSERT_EQ(told.read(), "");
  told.event.set_value();
  EXPECT_TRUE(comes_true([&] { return told.read().ends_with("model "); }));
  EXPECT_EQ(told.read(), std::string(40, 'w') + std::string(100, 'a') + " model ");
}

Future<int> ask_rank_zero() {
  const Future<int> answer = rpc_async(0, kAsk);
  co_return co_await answer;
}

TEST_F(ALeavingWorker, ResumesACoroutineThatAHandlerIsBlockedOn) {
  const Promise<int> answer;
  job[0].serve(kAsk, [&] {
    told.suspended.set();
    return answer.future();
  });
  job[1].serve(kAct, [&] {
    EXPECT_ERROR(ask_rank_zero().get(), not_initialized);
    told.add("returned");
  });
  job[0].rpc_async(1, kAct);
  told.suspended.wait();
  job.drop(1);
  EXPECT_EQ(told.read(), "returned ");
  answer.set_value(0);
}

TEST_F(ALeavingWorker, ResumesACoroutineThatAHandlerPollsFor) {
  const Promise<int> answer;
  job[0].serve(kAsk, [&] {
    told.suspended.set();
    return answer.future();
  });
  job[1].serve(kAct, [&] {
    const Future<int> asking = ask_rank_zero();
    if (comes_true([&] { return asking.ready(); })) told.add("returned");
  });
  job[0].rpc_async(1, kAct);
  told.suspended.wait();
  job.drop(1);
  EXPECT_EQ(told.read(), "returned ");
  answer.set_value(0);
}

TEST_F(ALeavingWorker, LeavesAContextThatWasKeptValid) {
  std::optional<CallContext> kept;
  job[1].serve(kAct, [&] {
    kept = this_call();
    told.suspended.set();
    return told.event.future();
  });
  leave_during(job[0].rpc_async(1, kAct));
  if (!kept) FAIL();
  EXPECT_TRUE(kept->cancelled());
  EXPECT_EQ(kept->caller().rank, 0);
  EXPECT_FALSE(kept->agent().is_initialized());
  EXPECT_ERROR(kept->agent().rpc_sync(0, kAct), not_initialized);
  EXPECT_ERROR(kept->agent().join(), not_initialized, "destroyed");
  told.event.set_value();
}

}  // namespace
}  // namespace rollcall::test
