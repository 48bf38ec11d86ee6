#pragma once

#include <rollcall/worker_info.h>

#include <chrono>
#include <memory>
#include <optional>
#include <utility>

namespace rollcall {

class Agent;

namespace detail {
class IncomingCall;
}

/// What a handler can know about its call. Copies may go to other threads, and stay valid for as long as they
/// are kept, even after the worker has left.
class CallContext {
 public:
  explicit CallContext(std::shared_ptr<const detail::IncomingCall> call) : call_(std::move(call)) {}

  /// Who called. A client that is no worker has rank -1.
  WorkerInfo caller() const;

  /// Which holder of the caller's rank called: 0 for the first, and for a client that is no worker.
  int caller_incarnation() const;

  /// When the caller stops waiting. Calls that the handler makes end by then too, unless their target is
  /// detached().
  std::optional<std::chrono::steady_clock::time_point> deadline() const;

  /// Whether the result is no longer wanted: the call was cancelled, its deadline has passed, or the caller
  /// or this worker has gone. Nothing interrupts a handler, so a long one should look now and then.
  bool cancelled() const;

  /// The agent that runs the handler. The reference is valid for as long as this context is.
  Agent& agent() const;

  /// For the library's own use.
  const detail::IncomingCall& call() const { return *call_; }

 private:
  std::shared_ptr<const detail::IncomingCall> call_;
};

/// The call that this thread is handling. Throws invalid_argument outside a handler, or outside a
/// continuation or coroutine that a handler started and whose call is still open.
CallContext this_call();

}  // namespace rollcall
