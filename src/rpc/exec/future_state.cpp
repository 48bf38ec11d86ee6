#include <linux/futex.h>
#include <rollcall/detail/future_state.h>
#include <rollcall/error.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <typeinfo>

#include "base/fork.h"
#include "base/text.h"
#include "rpc/exec/pool.h"
#include "rpc/exec/task_context.h"
#include "rpc/exec/timings.h"

namespace rollcall::detail {
namespace {

void sleep_while_equal(std::atomic<std::uint32_t>& word, std::uint32_t value, TimePoint deadline) {
  const auto nanoseconds = deadline.time_since_epoch().count();
  const timespec time{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  ::syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, value, &time, nullptr, FUTEX_BITSET_MATCH_ANY);
}

// Carries a continuation to a pool. Its run() is called twice: first as a listener, on the thread that
// completes the future, where it only posts itself; and then on the pool, where it runs the task.
class Continuation final : public Task, public std::enable_shared_from_this<Continuation> {
 public:
  Continuation(std::weak_ptr<Pool> pool, std::shared_ptr<Task> task)
      : pool_(std::move(pool)), task_(std::move(task)), context_(TaskContext::share_current()) {}

  void run() noexcept override {
    // A child of fork() may complete a promise, but must not go on with what its parent's job awaited.
    if (process_.is_inherited() && (context_ || !pool_.expired())) return leak(task_);
    if (!std::exchange(posted_, true)) return Pool::post_anywhere(pool_.lock(), shared_from_this());
    // The context and the task are released here, because their destructors are user code, and the last
    // pointer to this object may be dropped on the listener's thread.
    const std::shared_ptr<TaskContext> context = std::move(context_);
    const TaskContext::Entered entered(context.get());
    std::exchange(task_, nullptr)->run();
  }

 private:
  std::weak_ptr<Pool> pool_;
  std::shared_ptr<Task> task_;
  std::shared_ptr<TaskContext> context_;
  bool posted_ = false;
  const ProcessTag process_;
};

}  // namespace

// One thread's long wait for a future, as stats() and the log show it.
class FutureState::ListedWait {
 public:
  ListedWait(std::span<FutureState* const> subjects, TimePoint start, bool has_deadline)
      : subjects_(subjects), start_(start), has_deadline_(has_deadline) {}

  TimePoint next_refresh() const { return next_refresh_; }

  /// Finds out again what is awaited, and logs that if it is time to. Throws if the thread must give up its
  /// wait.
  void refresh(TimePoint now) try {
    next_refresh_ = now + kWaitRefreshInterval;
    Awaited awaited{.blocks_handler = Pool::current() != nullptr};
    const std::shared_ptr<Pool> pool = describe_first(awaited);
    // A collective may be writing to the waiter's own memory, so that wait must go on. A call that is given
    // up may yet run, which `overloaded` would deny.
    if (!has_deadline_ && awaited.kind != "collective")
      Pool::throw_if_starved(pool ? ErrorCode::unavailable : ErrorCode::overloaded);
    if (pool != pool_) wait_.reset();
    pool_ = pool;
    if (!pool) return;
    if (!wait_) wait_.emplace(awaited, &pool->waits(), start_);
    wait_->update(std::move(awaited));
    wait_->log_if_due();
    next_refresh_ = std::min(next_refresh_, wait_->next_line());
  } catch (const std::bad_alloc&) {
    // The wait goes on unlisted. Leaving it would free memory that the call or collective still uses.
  }

 private:
  std::shared_ptr<Pool> describe_first(Awaited& awaited) const {
    for (FutureState* const subject : subjects_) {
      if (std::shared_ptr<Pool> pool = subject->describe_origin(awaited)) return pool;
    }
    return nullptr;
  }

  const std::span<FutureState* const> subjects_;
  const TimePoint start_;
  const bool has_deadline_;
  TimePoint next_refresh_ = start_ + kWaitListingDelay;
  std::shared_ptr<Pool> pool_;  // Whose list the wait is in.
  std::optional<BlockingWait> wait_;
};

bool FutureState::wait_for(Duration patience) {
  if (patience > Duration(0)) return wait_until(deadline_after(patience));
  if (!fail_if_inherited()) poll_for_result(TimePoint::min());
  return is_done();
}

bool FutureState::wait_until(TimePoint deadline) {
  const Pool::Blocked blocked;
  if (!fail_if_inherited()) poll_for_result(deadline);
  if (is_done()) return true;
  request_polling();
  return sleep_until(deadline, std::array{this});
}

bool FutureState::sleep_until(TimePoint deadline, std::span<FutureState* const> subjects) {
  ListedWait listed(subjects, Clock::now(), deadline != kNever);
  for (;;) {
    const std::uint32_t flags = flags_.fetch_or(kHasSleeper) | kHasSleeper;
    if ((flags & kDone) != 0) return true;
    const TimePoint now = Clock::now();
    if (now >= deadline) return false;
    if (now >= listed.next_refresh()) listed.refresh(now);
    sleep_while_equal(flags_, flags, std::min({deadline, listed.next_refresh(), next_interrupt_check()}));
    if (!is_done() && is_interrupted()) throw_interrupted();
  }
}

std::shared_ptr<Pool> FutureState::describe_origin(Awaited& awaited) {
  constexpr int kLongestChain = 10'000;  // Futures that wait for each other would make it endless.
  std::shared_ptr<FutureState> kept;
  FutureState* state = this;
  for (int links = 0; state != nullptr && !state->is_done() && links < kLongestChain; ++links) {
    if (std::shared_ptr<Pool> pool = state->describe(awaited)) return pool;
    kept = state->source();
    state = kept.get();
  }
  return nullptr;
}

std::size_t FutureState::wait_any(std::span<FutureState* const> states) {
  if (states.empty()) throw Error(ErrorCode::invalid_argument, "wait_any was given no futures");
  const auto find_done = [&] {
    return static_cast<std::size_t>(std::ranges::find_if(states, &FutureState::is_done) - states.begin());
  };
  for (FutureState* const state : states) state->fail_if_inherited();
  if (const std::size_t index = find_done(); index < states.size()) return index;
  const auto any = std::make_shared<ValueState<void>>();
  const std::shared_ptr<Task> listener = make_task([any] { any->set(); });
  for (FutureState* const state : states) state->listen(listener);
  if (const std::shared_ptr<Pool> pool = states.front()->home(); pool && !pool->is_inherited())
    pool->poller().flush_delayed();
  const auto forget_all = [&](const Task* task) {
    for (FutureState* const state : states) state->forget(task);
  };
  const std::unique_ptr<const Task, decltype(forget_all)> listening(listener.get(), forget_all);
  const Pool::Blocked blocked;
  any->sleep_until(kNever, states);
  return find_done();
}

void FutureState::when_done(std::shared_ptr<Task> task) {
  std::weak_ptr<Pool> pool = fail_if_inherited() ? nullptr : home();
  if (pool.expired() && Pool::current() != nullptr) pool = Pool::current()->weak_from_this();
  listen(std::make_shared<Continuation>(std::move(pool), std::move(task)));
}

// The listener may run before this returns, so it must not be the last thing that keeps the state alive.
void FutureState::listen(std::shared_ptr<Task> listener) {
  if (is_done()) return listener->run();
  {
    const std::lock_guard lock(listeners_mutex_);
    listeners_.push_back(std::move(listener));
  }
  if ((flags_.fetch_or(kHasListener) & kDone) != 0) return run_listeners();
  request_polling();
}

void FutureState::forget(const Task* listener) {
  const std::lock_guard lock(listeners_mutex_);
  std::erase_if(listeners_,
                [listener](const std::shared_ptr<Task>& entry) { return entry.get() == listener; });
}

void FutureState::run_listeners() {
  std::vector<std::shared_ptr<Task>> listeners;
  {
    const std::lock_guard lock(listeners_mutex_);
    listeners.swap(listeners_);
  }
  for (const std::shared_ptr<Task>& listener : listeners) listener->run();
}

void FutureState::publish(std::exception_ptr error) {
  error_ = std::move(error);
  const std::uint32_t flags = flags_.fetch_or(kDone);
  if ((flags & kHasSleeper) != 0) ::syscall(SYS_futex, &flags_, FUTEX_WAKE_PRIVATE, INT_MAX);
  if ((flags & kHasListener) != 0) run_listeners();
}

bool FutureState::fail(std::exception_ptr error) {
  if (!error) throw Error(ErrorCode::invalid_argument, "set_exception was given no exception");
  if (!claim()) return false;
  publish(std::move(error));
  return true;
}

void FutureState::cancel() {
  fail(std::make_exception_ptr(Error(ErrorCode::cancelled, "the future was cancelled")));
}

bool FutureState::fail_inherited() {
  if ((flags_ & kNeedsJob) == 0) return false;
  if (is_done() || (flags_.fetch_or(kFailedByFork | kClaimed | kObserved) & kFailedByFork) != 0) return true;
  flags_ &= ~kHasListener;  // The listeners are the parent's.
  publish(std::make_exception_ptr(inherited_error("this future")));
  return true;
}

void FutureState::report_unobserved() noexcept try {
  if (process_.is_inherited()) return;  // The parent process reports it.
  if (const std::shared_ptr<Pool> pool = Pool::nearest(home()))
    return pool->unobserved_failures().add(error_);
  UnobservedFailures& outside_a_job = per_process<UnobservedFailures>();
  outside_a_job.add(error_);
  outside_a_job.log_counts(UnobservedFailures::kTimeBetweenCounts);
} catch (const std::bad_alloc&) {
  // There is no memory to say it with.
}

void FutureState::throw_failure() {
  if (!error_) return;
  observe();
  rethrow_own_copy(error_);
}

void FutureState::check_value(bool taking) {
  throw_failure();
  const std::uint32_t flags =
      taking ? flags_.fetch_or(kTaken, std::memory_order_relaxed) : flags_.load(std::memory_order_relaxed);
  if ((flags & kTaken) == 0) return;
  throw Error(ErrorCode::invalid_argument,
              "get() has already taken this future's value; wait() can be repeated");
}

std::unique_lock<std::mutex> FutureState::lock_value(bool taking) {
  std::unique_lock lock(value_mutex_);
  check_value(taking);
  return lock;
}

void LocalState::follow(const std::shared_ptr<FutureState>& source) {
  if ((source->flags_ & kNeedsJob) != 0 || Pool::current() != nullptr) flags_ |= kNeedsJob;
  const std::lock_guard lock(listeners_mutex_);
  source_ = source;
}

std::shared_ptr<FutureState> LocalState::source() {
  const std::lock_guard lock(listeners_mutex_);
  return source_.lock();
}

void rethrow_own_copy(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    if (typeid(error) != typeid(Error)) throw;
    throw Error(error);
  }
}

void throw_empty_handle(const char* kind) {
  throw Error(ErrorCode::invalid_argument,
              concat("this ", kind, " is empty: it was moved from or never set"));
}

void break_promise(FutureState& state) noexcept {
  if (state.is_done()) return;
  state.fail(std::make_exception_ptr(Error(ErrorCode::cancelled, std::string(kBrokenPromise))));
}

}  // namespace rollcall::detail
