#pragma once

#include <rollcall/detail/payload.h>
#include <rollcall/detail/process_tag.h>
#include <rollcall/detail/spin_lock.h>
#include <rollcall/duration.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

// What stands behind Future and Promise.
namespace rollcall::detail {

class Pool;
struct Awaited;

/// Work for a pool thread.
class Task {
 public:
  virtual ~Task() = default;
  virtual void run() noexcept = 0;
};

template <class Body>
std::shared_ptr<Task> make_task(Body body) {
  struct BodyTask final : Task {
    explicit BodyTask(Body&& given) : body(std::move(given)) {}
    void run() noexcept override { body(); }
    Body body;
  };
  return std::make_shared<BodyTask>(std::move(body));
}

/// The state that the copies of a Future share: an outcome that is set once. The thread that wins claim()
/// stores the outcome and calls publish(). After that it is constant, except that the value may be moved out
/// under lock_value().
class FutureState {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  virtual ~FutureState() = default;

  bool is_done() const { return (flags_.load(std::memory_order_acquire) & kDone) != 0; }

  /// Whether it is done, after at most `patience`. With zero or less it only looks.
  bool wait_for(Duration patience);
  void wait() {
    if (!is_done()) wait_until(TimePoint::max());
  }

  /// On a pool that has run out of threads, a wait without a deadline may throw `overloaded` or
  /// `unavailable`.
  bool wait_until(TimePoint deadline);

  /// Waits until one is done, and returns its index. Throws invalid_argument if there are none.
  static std::size_t wait_any(std::span<FutureState* const> states);

  /// Runs `task` on a pool once this is done, as part of the call that the current thread is handling, if
  /// any.
  void when_done(std::shared_ptr<Task> task);

  bool claim() { return (flags_.fetch_or(kClaimed) & kClaimed) == 0; }
  void publish(std::exception_ptr error = nullptr);
  bool fail(std::exception_ptr error);
  virtual void cancel();

  /// Once done: the failure, or null.
  const std::exception_ptr& error() const { return error_; }

  /// Says that somebody knows of the failure, or does not care, so that dropping it is not logged.
  void observe() { flags_.fetch_or(kObserved, std::memory_order_relaxed); }

  /// Once done: throws the failure, if there is one.
  void throw_failure();

  /// Once done: throws the failure, or else locks the value. `taking` says that the value will be moved out,
  /// after which this throws invalid_argument.
  std::unique_lock<std::mutex> lock_value(bool taking);

  /// The same checks without the lock, for a number, which taking does not change.
  void check_value(bool taking);

  /// The result of a call stays encoded until it is asked for, so that codecs never run on a reading thread.
  virtual Payload* encoded() { return nullptr; }

  /// Whether a coroutine completes it.
  bool is_coroutine() const { return (flags_.load(std::memory_order_relaxed) & kCoroutine) != 0; }
  void mark_as_coroutine() { flags_ |= kCoroutine; }

  /// Whether a continuation or a coroutine has been attached while it was pending.
  bool has_continuation() const { return (flags_.load(std::memory_order_relaxed) & kHasListener) != 0; }

  /// The pool that runs this one's continuations, if it has one.
  virtual std::shared_ptr<Pool> home() const { return nullptr; }

 protected:
  /// Lets the waiting thread read the reply from the connection itself, which spares a switch of threads. It
  /// returns after a short while, and by the deadline. With TimePoint::min() it polls once.
  virtual void poll_for_result(TimePoint /*deadline*/) {}

  /// A continuation or a sleeping thread awaits this result, so the pool must read the connection.
  virtual void request_polling() {}

  /// If this is a call or a collective, says which, and returns the pool of the worker that runs it.
  virtual std::shared_ptr<Pool> describe(Awaited& /*awaited*/) { return nullptr; }

  /// The state that this one is waiting for, if that is known.
  virtual std::shared_ptr<FutureState> source() { return nullptr; }

  /// `needs_job` says that only a worker's threads can complete it, which a child of fork() does not have.
  explicit FutureState(bool needs_job) : flags_(needs_job ? kNeedsJob : 0) {}

  /// In a child of fork(), fails a state that needs the parent's job, and returns true. The caller must then
  /// leave its pool and connection alone.
  bool fail_if_inherited() { return process_.is_inherited() && fail_inherited(); }

  /// For the destructor of every kind of state.
  void report_if_unobserved() noexcept {
    if (error_ && (flags_.load(std::memory_order_relaxed) & kObserved) == 0) report_unobserved();
  }

 private:
  friend class LocalState;
  class ListedWait;

  static constexpr std::uint32_t kClaimed = 1, kDone = 2, kHasSleeper = 4, kHasListener = 8, kObserved = 16,
                                 kNeedsJob = 32, kFailedByFork = 64, kCoroutine = 128, kTaken = 256;

  /// Sleeps until this is done. The wait is shown as one for the first of `subjects` that has a description.
  bool sleep_until(TimePoint deadline, std::span<FutureState* const> subjects);

  /// Follows source() to the call or collective that this state waits for in the end, and describe()s that.
  std::shared_ptr<Pool> describe_origin(Awaited& awaited);

  /// Runs `listener` on the thread that publishes, or now. It must be brief and run no user code.
  void listen(std::shared_ptr<Task> listener);
  void forget(const Task* listener);
  void run_listeners();
  bool fail_inherited();
  void report_unobserved() noexcept;

  std::atomic<std::uint32_t> flags_;
  const ProcessTag process_;
  std::exception_ptr error_;
  // These are plain locks, without the annotations of the library's other ones, as this header is public.
  std::mutex value_mutex_;    // For a subclass's value. A codec or a copy constructor may run under it.
  SpinLock listeners_mutex_;  // Also for LocalState::source_.
  std::vector<std::shared_ptr<Task>> listeners_;
};

/// A state that code in this process completes: that of a promise, a continuation or a coroutine.
class LocalState : public FutureState {
 public:
  explicit LocalState(std::weak_ptr<Pool> home = {}) : FutureState(false), home_(std::move(home)) {}
  ~LocalState() override { report_if_unobserved(); }

  /// Notes what it waits for from now on, so that a wait for it can name the call behind it.
  void follow(const std::shared_ptr<FutureState>& source);

  std::shared_ptr<Pool> home() const override { return home_.lock(); }

 private:
  std::shared_ptr<FutureState> source() override;

  const std::weak_ptr<Pool> home_;
  std::weak_ptr<FutureState> source_;
};

/// What stands for a result of type T, even void.
template <class T>
using ValueOf = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

template <class T>
class ValueState final : public LocalState {
 public:
  using Value = ValueOf<T>;

  using LocalState::LocalState;

  template <class... Arguments>
  bool set(Arguments&&... arguments) {
    if (!claim()) return false;
    std::exception_ptr failure;
    try {
      value_.emplace(std::forward<Arguments>(arguments)...);
    } catch (...) {
      failure = std::current_exception();
    }
    publish(failure);
    return true;
  }

  Value& value() { return *value_; }

  /// In place of set(): a default value, for whoever wins claim() to change.
  Value& value_to_fill() { return value_.emplace(); }

 private:
  std::optional<Value> value_;
};

/// An Error is copied, so that waiters on several threads share no exception. ThreadSanitizer cannot see the
/// runtime's count of its owners, and would report a race in the user's program.
[[noreturn]] void rethrow_own_copy(const std::exception_ptr& failure);

[[noreturn]] void throw_empty_handle(const char* kind);

/// Fails a state as `cancelled`, unless it is done, because nothing can complete it any more.
void break_promise(FutureState& state) noexcept;
inline constexpr std::string_view kBrokenPromise = "the promise was dropped without a value";

}  // namespace rollcall::detail
