#pragma once

#include <rollcall/function.h>

#include <memory>

#include "rpc/agent_core.h"
#include "rpc/runtime.h"

// What remote objects and collectives need to talk through the library's own registered functions.
namespace rollcall::detail {

/// The runtime whose handler or continuation this thread runs.
inline std::shared_ptr<Runtime> serving_runtime() { return Pool::current()->agent()->runtime("a handler"); }

/// Starts a call that has no deadline and never blocks. It is for a pool thread, so draining waits for it.
template <class Result, class... Parameters>
Future<Unwrapped<Result>> call_own(Runtime& runtime, int rank, Result (*function)(Parameters...),
                                   Argument<Parameters>... arguments) {
  Payload payload = encode_arguments<Parameters...>(false, arguments...);
  payload.flatten();
  Activity::Unit unit(runtime.pool()->activity());
  return Future<Unwrapped<Result>>(
      runtime.links().to(rank).call(name_of(function), signature_of<Unwrapped<Result>, Parameters...>(),
                                    std::move(payload), kNever, false, unit));
}

/// False if the pool has stopped.
template <class Body>
bool post_to(Pool& pool, Body body) {
  std::shared_ptr<Task> task = make_task(std::move(body));
  return pool.post(task);
}

}  // namespace rollcall::detail
