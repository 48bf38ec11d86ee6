#pragma once

#include <rollcall/codec.h>
#include <rollcall/detail/future_state.h>
#include <rollcall/detail/scalar_codecs.h>
#include <rollcall/duration.h>
#include <rollcall/error.h>

#include <exception>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace rollcall {

template <class T>
class Future;

namespace detail {

/// T, or the T of a Future<T>.
template <class T>
struct Unwrap {
  using Type = T;
};
template <class T>
struct Unwrap<Future<T>> {
  using Type = T;
};
template <class T>
using Unwrapped = typename Unwrap<std::remove_cvref_t<T>>::Type;

template <class T>
inline constexpr bool kIsFuture = !std::is_same_v<Unwrapped<T>, std::remove_cvref_t<T>>;

/// The value of a complete future, left in place for its other holders where the type allows that.
template <class T>
T value_of(const Future<T>& future) {
  if constexpr (std::is_void_v<T> || std::is_copy_constructible_v<T>) {
    return future.wait();
  } else {
    return future.get();
  }
}

/// Completes `state` with what `compute` returns or throws, or with the outcome of the future that it
/// returns.
template <class T, class Compute>
void complete_with(const std::shared_ptr<ValueState<T>>& state, Compute&& compute) noexcept {
  using Result = decltype(compute());
  try {
    if constexpr (kIsFuture<Result>) {
      const Future<T> inner = compute();
      state->follow(inner.shared_state());
      inner.state().when_done(
          make_task([state, inner] { complete_with(state, [&] { return value_of(inner); }); }));
    } else if constexpr (std::is_void_v<Result>) {
      compute();
      state->set();
    } else {
      state->set(compute());
    }
  } catch (...) {
    state->fail(std::current_exception());
  }
}

/// Calls `recovery` with the failure of a state, or throws a failure of a type that it does not take.
template <class Recovery>
auto recover_from(FutureState& failed, Recovery& recovery) {
  constexpr bool kIsGeneric = std::is_class_v<Recovery> && !requires { &Recovery::operator(); };
  using General = std::conditional_t<kIsGeneric, Error, std::exception>;
  using Caught = std::conditional_t<std::is_invocable_v<Recovery&, const General&>, General, Error>;
  if constexpr (std::is_invocable_v<Recovery&, const Caught&>) {
    try {
      failed.throw_failure();
    } catch (const Caught& failure) {
      return std::invoke(recovery, failure);
    }
    __builtin_unreachable();
  } else {
    static_assert(
        std::is_invocable_v<Recovery&, std::exception_ptr>,
        "rollcall: recover() takes a function of an Error, a std::exception or a std::exception_ptr");
    failed.observe();
    return std::invoke(recovery, failed.error());
  }
}

}  // namespace detail

/// A result that may not be there yet. Copies share it, and dropping one neither blocks nor cancels. If it
/// fails and the last copy is dropped before anybody has asked for the outcome, the failure is logged as a
/// warning. A handler or continuation may block on one: another thread takes its place meanwhile.
template <class T>
class Future {
 public:
  using value_type = T;

  /// An empty handle. Using it throws invalid_argument.
  Future() = default;
  explicit Future(std::shared_ptr<detail::FutureState> state) : state_(std::move(state)) {}

  bool valid() const { return state_ != nullptr; }

  /// Blocks, then returns a copy of the value or throws the failure. It may be repeated.
  T wait() const { return value<false>(); }

  /// The same, but moves the value out. Asking any copy for the value again throws invalid_argument.
  T get() const { return value<true>(); }

  /// Whether it is complete, failed or not. Never blocks.
  bool ready() const { return wait_for(Duration(0)); }

  /// The same after waiting up to `patience`. With zero or less it only looks.
  bool wait_for(Duration patience) const { return state().is_done() || state_->wait_for(patience); }

  /// Fails it as `cancelled`, unless it is complete. A call that has not started will not run, and a handler
  /// that is running sees this_call().cancelled(). A future from then() cancels only its own continuation.
  void cancel() const { state().cancel(); }

  /// Passes the value to `continuation`, and gives a future for what that returns or throws; a returned
  /// future is flattened. On a failure it is skipped and the failure passed on. It runs on a pool thread,
  /// never inside then() or set_value().
  template <class Continuation>
  auto then(Continuation continuation) const {
    return when_ready([continuation = std::move(continuation)](const Future& source) mutable {
      if constexpr (std::is_void_v<T>) {
        source.wait();
        return std::invoke(continuation);
      } else {
        return std::invoke(continuation, detail::value_of(source));
      }
    });
  }

  /// The counterpart of then(): on a failure, gives what `recovery` makes of it, a T or a future of one; a
  /// value is passed on. `recovery` takes a const Error&, and other exceptions pass it by; or it takes a
  /// const std::exception& or a std::exception_ptr.
  template <class Recovery>
  Future recover(Recovery recovery) const {
    return follow_with<T>([source = *this, recovery = std::move(recovery)](const auto& next) mutable {
      if (source.state().error()) {
        detail::complete_with(next, [&] { return detail::recover_from(source.state(), recovery); });
      } else {
        detail::complete_with(next, [&] { return detail::value_of(source); });
      }
    });
  }

  /// Like then(), but `continuation` takes this future, and runs whether or not it has failed.
  template <class Continuation>
  auto when_ready(Continuation continuation) const {
    auto compute = [source = *this, continuation = std::move(continuation)]() mutable {
      return std::invoke(continuation, std::as_const(source));
    };
    return follow_with<detail::Unwrapped<decltype(compute())>>(
        [compute = std::move(compute)](const auto& next) mutable { detail::complete_with(next, compute); });
  }

  /// Another handle to this future, which has its failure but not its value.
  Future<void> without_value() const { return Future<void>(state_); }

  /// Says that a failure does not matter, so that it is not logged. It changes nothing else.
  void ignore() const { state().observe(); }

  /// For the library's own use.
  detail::FutureState& state() const { return *shared_state(); }
  const std::shared_ptr<detail::FutureState>& shared_state() const {
    if (!state_) detail::throw_empty_handle("Future");
    return state_;
  }

 private:
  template <class Next, class Complete>
  Future<Next> follow_with(Complete complete) const {
    auto next = std::make_shared<detail::ValueState<Next>>(state().home());
    next->follow(state_);
    state_->when_done(detail::make_task([next, complete = std::move(complete)]() mutable {
      if (!next->is_done()) complete(next);
    }));
    return Future<Next>(std::move(next));
  }

  template <bool Taking>
  T value() const {
    state().wait();
    if constexpr (std::is_void_v<T>) {
      state_->throw_failure();
    } else if constexpr (std::is_arithmetic_v<T>) {
      state_->check_value(Taking);
      const detail::Payload* const encoded = state_->encoded();
      return encoded != nullptr ? detail::decode<T>(*encoded)
                                : static_cast<detail::ValueState<T>&>(*state_).value();
    } else {
      const auto lock = state_->lock_value(Taking);
      if constexpr (detail::can_travel<false, T>() || detail::kIsStream<T>) {
        if (detail::Payload* const encoded = state_->encoded()) {
          return Taking ? detail::decode<T>(detail::Payload(std::move(*encoded)))
                        : detail::decode<T>(*encoded);
        }
      }
      T& stored = static_cast<detail::ValueState<T>&>(*state_).value();
      if constexpr (Taking) {
        return std::move(stored);
      } else {
        return stored;
      }
    }
  }

  std::shared_ptr<detail::FutureState> state_;
};

/// Completes a future from any thread. Copies share it; when the last is dropped unset, it fails as
/// `cancelled`.
template <class T>
class Promise {
  using Value = detail::ValueOf<T>;

 public:
  Future<T> future() const { return Future<T>(state()); }

  /// The setters return false, and change nothing, if the future is complete already. They never block.
  bool set_value(Value value) const requires(!std::is_void_v<T>) { return state()->set(std::move(value)); }
  bool set_value() const requires std::is_void_v<T> { return state()->set(); }
  bool set_exception(std::exception_ptr error) const { return state()->fail(std::move(error)); }

 private:
  struct Keeper {
    Keeper() { state->observe(); }  // Whoever sets a failure knows of it.
    ~Keeper() { detail::break_promise(*state); }
    std::shared_ptr<detail::ValueState<T>> state = std::make_shared<detail::ValueState<T>>();
  };

  // A copy, because a waiter that wakes may destroy this promise while its setter still runs.
  std::shared_ptr<detail::ValueState<T>> state() const {
    if (!keeper_) detail::throw_empty_handle("Promise");
    return keeper_->state;
  }

  std::shared_ptr<Keeper> keeper_ = std::make_shared<Keeper>();
};

/// Blocks until all are complete. Returns their values in order (nothing for void), or throws the first
/// failure.
template <class Futures>
auto wait_all(const Futures& futures) {
  using T = typename std::remove_cvref_t<decltype(*std::begin(futures))>::value_type;
  for (const Future<T>& future : futures) {
    future.state().wait();
    future.ignore();  // The first failure stands for the rest.
  }
  if constexpr (std::is_void_v<T>) {
    for (const Future<T>& future : futures) future.wait();
  } else {
    std::vector<T> values;
    values.reserve(std::size(futures));
    for (const Future<T>& future : futures) values.push_back(detail::value_of(future));
    return values;
  }
}

/// Blocks until one is complete, failed or not, and returns its index. Throws invalid_argument if given none.
template <class Futures>
std::size_t wait_any(const Futures& futures) {
  std::vector<detail::FutureState*> states;
  states.reserve(std::size(futures));
  for (const auto& future : futures) states.push_back(&future.state());
  return detail::FutureState::wait_any(states);
}

template <class T>
auto wait_all(std::initializer_list<Future<T>> futures) {
  return wait_all<std::initializer_list<Future<T>>>(futures);
}

template <class T>
std::size_t wait_any(std::initializer_list<Future<T>> futures) {
  return wait_any<std::initializer_list<Future<T>>>(futures);
}

}  // namespace rollcall
