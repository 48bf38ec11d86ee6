#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace rollcall::detail {

/// Holds what a Procedure returns.
template <class T>
struct ProcedureResult {
  void return_value(T result) { value.emplace(std::move(result)); }
  T take() { return std::move(*value); }

  std::optional<T> value;
};

template <>
struct ProcedureResult<void> {
  void return_void() {}
  void take() {}
};

/// A coroutine inside the membership machine, which lets a protocol of several steps read from top to bottom.
/// It starts when it is awaited, and runs only within Machine::step(). Destroying it cancels it.
///
/// GCC 12 miscompiles a braced aggregate or a `?:` within a co_await expression, so name such values first.
template <class T = void>
class [[nodiscard]] Procedure {
 public:
  struct promise_type;  // NOLINT(readability-identifier-naming): the language's name.
  using Handle = std::coroutine_handle<promise_type>;

  struct ReturnToCaller : std::suspend_always {
    std::coroutine_handle<> await_suspend(Handle finished) noexcept { return finished.promise().caller; }
  };

  struct promise_type : ProcedureResult<T> {  // NOLINT(readability-identifier-naming)
    Procedure get_return_object() { return Procedure(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    ReturnToCaller final_suspend() noexcept { return {}; }
    void unhandled_exception() { failure = std::current_exception(); }

    std::coroutine_handle<> caller = std::noop_coroutine();
    std::exception_ptr failure;
  };

  Procedure(Procedure&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Procedure() {
    if (handle_) handle_.destroy();
  }

  /// For a procedure that no other awaits.
  void start() { handle_.resume(); }
  bool is_done() const { return handle_.done(); }

  bool await_ready() const { return false; }
  Handle await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    return handle_;
  }
  T await_resume() {
    if (handle_.promise().failure) std::rethrow_exception(handle_.promise().failure);
    return handle_.promise().take();
  }

 private:
  explicit Procedure(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace rollcall::detail
