#pragma once

#include <rollcall/detail/future_state.h>

#include <atomic>
#include <coroutine>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>
#include "base/mutex.h"

namespace rollcall::detail {

/// One worker's suspended coroutines, so that it can destroy them when it leaves. Whoever takes a coroutine
/// out owns it. Safe for any thread.
class SuspendedCoroutines {
 public:
  /// Numbers grow, so a coroutine has a higher one than that which started it.
  std::uint64_t next_number() { return ++last_number_; }

  /// False, and the coroutine stays the caller's, after destroy_all().
  bool add(std::uint64_t number, std::coroutine_handle<> coroutine, std::shared_ptr<FutureState> awaited);

  /// Resumes it on this thread, unless it has been destroyed. After stop_resuming() it does so only if
  /// `forced`, and otherwise returns false.
  bool resume(std::uint64_t number, bool forced = false);
  void stop_resuming();

  /// Keeps the task that would resume a coroutine after stop_resuming(). The pool runs such tasks if a
  /// handler is blocked while the worker leaves, since that handler may be waiting for the coroutine.
  void keep_for_later(std::shared_ptr<Task> resumption);
  std::vector<std::shared_ptr<Task>> take_kept();

  /// Destroys them, innermost first. This runs user code. One that awaits a coroutine which is not suspended
  /// here is left to resume later, since that coroutine may be using its locals.
  void destroy_all();

 private:
  struct Suspended {
    std::coroutine_handle<> coroutine;
    std::shared_ptr<FutureState> awaited;
  };

  std::atomic<std::uint64_t> last_number_{0};

  Mutex mutex_;  // No coroutine runs or is destroyed under it.
  std::map<std::uint64_t, Suspended> suspended_ ROLLCALL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Task>> kept_ ROLLCALL_GUARDED_BY(mutex_);
  bool is_resuming_ ROLLCALL_GUARDED_BY(mutex_) = true;
  bool has_ended_ ROLLCALL_GUARDED_BY(mutex_) = false;
};

}  // namespace rollcall::detail
