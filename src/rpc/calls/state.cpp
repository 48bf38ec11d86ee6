#include <linux/futex.h>
#include <rollcall/detail/state.h>
#include <rollcall/error.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <typeinfo>

#include "base/text.h"
#include "rpc/calls/incoming_call.h"
#include "rpc/threads/pool.h"

namespace rollcall::detail {
namespace {

void sleep_while_equal(std::atomic<std::uint32_t>& word, std::uint32_t value, TimePoint deadline) {
  const auto nanoseconds = deadline.time_since_epoch().count();
  const timespec time{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  ::syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, value, deadline == kNever ? nullptr : &time, nullptr,
            FUTEX_BITSET_MATCH_ANY);
}

// An Error is copied, so that waiters on several threads share no exception. ThreadSanitizer cannot see the
// runtime's count of its owners, and would report a race in the user's program.
[[noreturn]] void rethrow_own_copy(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    if (typeid(error) != typeid(Error)) throw;
    throw Error(error);
  }
}

// Runs twice: as a listener, to move itself to a pool, and then there.
class Continuation final : public Task, public std::enable_shared_from_this<Continuation> {
 public:
  Continuation(std::weak_ptr<Pool> pool, std::shared_ptr<Task> task)
      : pool_(std::move(pool)), task_(std::move(task)), call_(IncomingCall::share_current()) {}

  void run() noexcept override {
    if (!std::exchange(posted_, true)) return Pool::post_anywhere(pool_.lock(), shared_from_this());
    // Both are released here, as their destructors are user code and the listener's thread may still hold
    // this.
    const std::shared_ptr<IncomingCall> call = std::move(call_);
    const IncomingCall::Entered entered(call.get());
    std::exchange(task_, nullptr)->run();
  }

 private:
  std::weak_ptr<Pool> pool_;
  std::shared_ptr<Task> task_;
  std::shared_ptr<IncomingCall> call_;
  bool posted_ = false;
};

}  // namespace

bool State::wait_for(Duration patience) {
  if (patience > Duration(0)) return wait_until(deadline_after(patience));
  help(TimePoint::min());
  return is_done();
}

bool State::wait_until(TimePoint deadline) {
  const Pool::Blocked blocked;
  help(deadline);
  if (is_done()) return true;
  demand();
  for (;;) {
    const std::uint32_t flags = flags_.fetch_or(kHasSleeper) | kHasSleeper;
    if ((flags & kDone) != 0) return true;
    if (deadline != kNever && Clock::now() >= deadline) return false;
    sleep_while_equal(flags_, flags, deadline);
  }
}

std::size_t State::wait_any(std::span<State* const> states) {
  if (states.empty()) throw Error(ErrorCode::invalid_argument, "wait_any was given no futures");
  const auto find_done = [&] {
    return static_cast<std::size_t>(std::ranges::find_if(states, &State::is_done) - states.begin());
  };
  if (const std::size_t index = find_done(); index < states.size()) return index;
  const auto any = std::make_shared<ValueState<void>>();
  const std::shared_ptr<Task> listener = make_task([any] { any->set(); });
  for (State* const state : states) state->listen(listener);
  if (const std::shared_ptr<Pool> pool = states.front()->home()) pool->poller().release_held();
  any->wait();
  for (State* const state : states) state->forget(listener.get());
  return find_done();
}

void State::when_done(std::shared_ptr<Task> task) {
  std::weak_ptr<Pool> pool = home();
  if (pool.expired() && Pool::current() != nullptr) pool = Pool::current()->weak_from_this();
  listen(std::make_shared<Continuation>(std::move(pool), std::move(task)));
}

// The listener may run before this returns, so it must not be the last thing that keeps the state alive.
void State::listen(std::shared_ptr<Task> listener) {
  if (is_done()) return listener->run();
  {
    const std::lock_guard lock(mutex_);
    listeners_.push_back(std::move(listener));
  }
  if ((flags_.fetch_or(kHasListener) & kDone) != 0) return run_listeners();
  demand();
}

void State::forget(const Task* listener) {
  const std::lock_guard lock(mutex_);
  std::erase_if(listeners_,
                [listener](const std::shared_ptr<Task>& entry) { return entry.get() == listener; });
}

void State::run_listeners() {
  std::vector<std::shared_ptr<Task>> listeners;
  {
    const std::lock_guard lock(mutex_);
    listeners.swap(listeners_);
  }
  for (const std::shared_ptr<Task>& listener : listeners) listener->run();
}

void State::publish(std::exception_ptr error) {
  error_ = std::move(error);
  const std::uint32_t flags = flags_.fetch_or(kDone);
  if ((flags & kHasSleeper) != 0) ::syscall(SYS_futex, &flags_, FUTEX_WAKE_PRIVATE, INT_MAX);
  if ((flags & kHasListener) != 0) run_listeners();
}

bool State::fail(std::exception_ptr error) {
  if (!error) throw Error(ErrorCode::invalid_argument, "set_exception was given no exception");
  if (!claim()) return false;
  publish(std::move(error));
  return true;
}

void State::cancel() {
  fail(std::make_exception_ptr(Error(ErrorCode::cancelled, "the future was cancelled")));
}

std::unique_lock<SpinLock> State::lock_value(bool taking) {
  if (error_) rethrow_own_copy(error_);
  std::unique_lock lock(mutex_);
  if (taken_) {
    throw Error(ErrorCode::invalid_argument,
                "get() has already taken this future's value; wait() can be repeated");
  }
  taken_ = taking;
  return lock;
}

void throw_empty_handle(const char* kind) {
  throw Error(ErrorCode::invalid_argument,
              concat("this ", kind, " is empty: it was moved from or never set"));
}

void break_promise(State& state) noexcept {
  if (state.is_done()) return;
  state.fail(std::make_exception_ptr(Error(ErrorCode::cancelled, "the promise was dropped without a value")));
}

}  // namespace rollcall::detail
