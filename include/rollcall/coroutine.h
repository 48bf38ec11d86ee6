#pragma once

#include <rollcall/future.h>

#include <coroutine>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

// A function that returns a Future may be a coroutine. It starts at once on the calling thread, and holds no
// thread while it waits.
namespace rollcall {
namespace detail {

template <class T>
struct FutureAwaiter {
  bool await_ready() const { return future.state().is_done(); }
  void await_suspend(std::coroutine_handle<> coroutine) const {
    const Future<T> kept = future;  // The coroutine may resume, and destroy this awaiter, before the return.
    kept.state().when_done(make_task([coroutine] { coroutine.resume(); }));
  }
  T await_resume() const { return value_of(future); }

  Future<T> future;
};

template <class T>
class CoroutineOutcome {
 public:
  Future<T> get_return_object() const { return Future<T>(state_); }
  std::suspend_never initial_suspend() const { return {}; }
  void unhandled_exception() { error_ = std::current_exception(); }

  // The future completes only here, after the coroutine's locals have been destroyed.
  std::suspend_never final_suspend() noexcept {
    if (error_) {
      state_->fail(error_);
    } else {
      state_->set(std::move(*value_));
    }
    return {};
  }

 protected:
  std::optional<ValueOf<T>> value_;

 private:
  std::shared_ptr<ValueState<T>> state_ = std::make_shared<ValueState<T>>();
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
