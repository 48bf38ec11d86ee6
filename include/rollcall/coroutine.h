#pragma once

#include <rollcall/future.h>

#include <coroutine>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

// A function that returns a Future may be a coroutine. It starts at once on the calling thread, and holds no
// thread while it waits. One that began in a handler or continuation belongs to that worker: if it is
// suspended when the worker leaves, it is destroyed instead of resumed, and its future fails as
// not_initialized.
namespace rollcall {
namespace detail {

class SuspendedCoroutines;

/// What the promise of every coroutine that returns a Future has.
class CoroutineBase {
 public:
  CoroutineBase(const CoroutineBase&) = delete;

  void resume_when_done(const std::shared_ptr<FutureState>& awaited, std::coroutine_handle<> coroutine);

  /// For the library's own coroutines, which end by themselves when their worker leaves, and deal with their
  /// own failures.
  void make_internal();

 protected:
  explicit CoroutineBase(std::shared_ptr<LocalState> state);

  /// Fails the future of a coroutine that is destroyed before its end.
  ~CoroutineBase();

  const std::shared_ptr<LocalState> state_;

 private:
  std::shared_ptr<SuspendedCoroutines> owner_;  // Null unless it began on a worker's thread.
  std::uint64_t number_ = 0;
};

template <class T>
struct FutureAwaiter {
  bool await_ready() const { return future.state().is_done(); }

  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> coroutine) const {
    const Future<T> kept = future;  // The coroutine may resume, and destroy this awaiter, before the return.
    if constexpr (requires { coroutine.promise().resume_when_done(kept.shared_state(), coroutine); }) {
      coroutine.promise().resume_when_done(kept.shared_state(), coroutine);
    } else {
      kept.state().when_done(make_task([coroutine] { coroutine.resume(); }));
    }
  }

  T await_resume() const { return value_of(future); }

  Future<T> future;
};

template <class T>
class CoroutineOutcome : public CoroutineBase {
 public:
  CoroutineOutcome() : CoroutineBase(std::make_shared<ValueState<T>>()) {}

  Future<T> get_return_object() const { return Future<T>(state_); }
  std::suspend_never initial_suspend() const { return {}; }
  void unhandled_exception() { error_ = std::current_exception(); }

  // The future completes only here, after the coroutine's locals have been destroyed.
  std::suspend_never final_suspend() noexcept {
    if (error_) {
      state_->fail(error_);
    } else {
      static_cast<ValueState<T>&>(*state_).set(std::move(*value_));
    }
    return {};
  }

 protected:
  std::optional<ValueOf<T>> value_;

 private:
  std::exception_ptr error_;
};

template <class T>
struct CoroutinePromise : CoroutineOutcome<T> {
  void return_value(T value) { this->value_.emplace(std::move(value)); }
};

template <>
struct CoroutinePromise<void> : CoroutineOutcome<void> {
  void return_void() { value_.emplace(); }
};

}  // namespace detail

/// Gives a copy of the value, or throws the failure. If it has to wait, the coroutine resumes on a pool
/// thread, where this_call() and the free functions mean what they did before.
template <class T>
detail::FutureAwaiter<T> operator co_await(Future<T> future) {
  return {std::move(future)};
}

}  // namespace rollcall

template <class T, class... Parameters>
struct std::coroutine_traits<rollcall::Future<T>, Parameters...> {
  using promise_type = rollcall::detail::CoroutinePromise<T>;
};
