#pragma once

#include <rollcall/detail/payload.h>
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
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

// What stands behind Future and Promise.
namespace rollcall::detail {

class Pool;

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

/// An outcome that is set once. Whoever wins claim() stores it and calls publish(); after that it is
/// constant, apart from the value being moved out under lock_value().
class State {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  virtual ~State() = default;

  bool is_done() const { return (flags_.load(std::memory_order_acquire) & kDone) != 0; }

  /// Whether it is done, after at most `patience`. With zero or less it only looks.
  bool wait_for(Duration patience);
  void wait() {
    if (!is_done()) wait_until(TimePoint::max());
  }
  bool wait_until(TimePoint deadline);

  /// The index of one that is done. Throws invalid_argument if there are none.
  static std::size_t wait_any(std::span<State* const> states);

  /// Runs `task` on a pool once this is done, as part of the call that the current thread is handling, if
  /// any.
  void when_done(std::shared_ptr<Task> task);

  bool claim() { return (flags_.fetch_or(kClaimed) & kClaimed) == 0; }
  void publish(std::exception_ptr error = nullptr);
  bool fail(std::exception_ptr error);
  virtual void cancel();

  /// Once done: the failure, or null.
  const std::exception_ptr& error() const { return error_; }

  /// Once done: throws the failure, or else keeps other threads from the value. `taking` may succeed only
  /// once.
  std::unique_lock<SpinLock> lock_value(bool taking);

  /// The result of a call stays encoded until it is asked for, so that codecs never run on a reading thread.
  virtual Payload* encoded() { return nullptr; }

  /// The pool that runs this one's continuations, if it has one.
  virtual std::shared_ptr<Pool> home() const { return nullptr; }

 protected:
  /// Lets a waiting thread bring the outcome nearer, for a short while and not beyond the deadline.
  virtual void help(TimePoint /*deadline*/) {}

  /// Somebody wants the outcome promptly and will not help.
  virtual void demand() {}

 private:
  static constexpr std::uint32_t kClaimed = 1, kDone = 2, kHasSleeper = 4, kHasListener = 8;

  /// Runs `listener` on the thread that publishes, or now. It must be brief and run no user code.
  void listen(std::shared_ptr<Task> listener);
  void forget(const Task* listener);
  void run_listeners();

  std::atomic<std::uint32_t> flags_{0};
  bool taken_ = false;  // Guarded by mutex_, as are listeners_ and the value.
  std::exception_ptr error_;
  SpinLock mutex_;
  std::vector<std::shared_ptr<Task>> listeners_;
};

/// What stands for a result of type T, even void.
template <class T>
using ValueOf = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

/// A state whose value was made in this process.
template <class T>
class ValueState final : public State {
 public:
  using Value = ValueOf<T>;

  explicit ValueState(std::weak_ptr<Pool> home = {}) : home_(std::move(home)) {}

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
  std::shared_ptr<Pool> home() const override { return home_.lock(); }

 private:
  std::weak_ptr<Pool> home_;
  std::optional<Value> value_;
};

[[noreturn]] void throw_empty_handle(const char* kind);

/// Fails a state as `cancelled`, unless it is done, because nothing can complete it any more.
void break_promise(State& state) noexcept;

}  // namespace rollcall::detail
