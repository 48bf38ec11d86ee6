#pragma once

#include <rollcall/coroutine.h>
#include <rollcall/function.h>

#include <memory>

#include "rpc/calls/dispatcher.h"
#include "rpc/calls/local_worker.h"

// How remote objects and collectives talk to their peers: through functions that the library itself
// registers.
namespace rollcall::detail {

/// For the handler of such a function: the feature's state on the worker that has received the call.
template <class Service>
Service& current_service() {
  return IncomingCall::current()->session().dispatcher().service<Service>();
}

/// For a handler: the rank of its caller, or -1 for a client that is no worker.
inline int calling_rank() { return IncomingCall::current()->session().caller().rank; }

/// The same with the caller's incarnation.
inline ProcessId calling_process() { return IncomingCall::current()->session().caller_process(); }

/// `co_await InternalCoroutine{}` opens each of the library's own coroutines: see
/// CoroutineBase::make_internal().
struct InternalCoroutine : std::suspend_always {
  template <class Promise>
  bool await_suspend(std::coroutine_handle<Promise> coroutine) const {
    coroutine.promise().make_internal();
    return false;
  }
};

/// Starts a call that has no deadline and never blocks. Call it from a pool thread, so that shutdown() waits
/// for it.
template <class Result, class... Parameters>
Future<Unwrapped<Result>> call_internal(Callee callee, Result (*function)(Parameters...),
                                        Argument<Parameters>... arguments) {
  Payload payload = encode_arguments<Parameters...>(false, arguments...);
  payload.flatten();
  Activity::Unit unit(callee.link.pool()->activity());
  Future<Unwrapped<Result>> result(callee.link.call(callee.incarnation, name_of(function),
                                                    signature_of<Unwrapped<Result>, Parameters...>(),
                                                    std::move(payload), kNever, false, unit));
  result.ignore();
  return result;
}

}  // namespace rollcall::detail
