#pragma once

#include <rollcall/coroutine.h>
#include <rollcall/function.h>

#include <memory>

#include "rpc/agent/agent_core.h"
#include "rpc/agent/runtime.h"

// What remote objects and collectives need to talk through the library's own registered functions.
namespace rollcall::detail {

/// The runtime whose handler or continuation this thread runs.
inline std::shared_ptr<Runtime> serving_runtime() {
  if (Pool::current() == nullptr) throw Error(ErrorCode::not_initialized, "this worker has left the job");
  return Pool::current()->agent()->runtime("a handler");
}

/// `co_await Internal{}` opens each of the library's own coroutines: see CoroutineBase::make_internal().
struct Internal : std::suspend_always {
  template <class Promise>
  bool await_suspend(std::coroutine_handle<Promise> coroutine) const {
    coroutine.promise().make_internal();
    return false;
  }
};

/// Starts a call that has no deadline and never blocks. It is for a pool thread, so draining waits for it.
template <class Result, class... Parameters>
Future<Unwrapped<Result>> call_own(Runtime& runtime, int rank, Result (*function)(Parameters...),
                                   Argument<Parameters>... arguments) {
  Payload payload = encode_arguments<Parameters...>(false, arguments...);
  payload.flatten();
  Activity::Unit unit(runtime.pool()->activity());
  Future<Unwrapped<Result>> result(
      runtime.links().to(rank).call(name_of(function), signature_of<Unwrapped<Result>, Parameters...>(),
                                    std::move(payload), kNever, false, unit));
  result.ignore();
  return result;
}

/// False if the pool has stopped.
template <class Body>
bool post_to(Pool& pool, Body body) {
  std::shared_ptr<Task> task = make_task(std::move(body));
  return pool.post(task);
}

}  // namespace rollcall::detail
