#pragma once

#include <kj/async-unix.h>
#include <kj/async.h>
#include <rollcall/duration.h>
#include <rollcall/error.h>

#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "base/background.h"
#include "base/mutex.h"
#include "base/system.h"
#include "net/tcp_watchdog.h"

namespace rollcall::detail {

/// A kj event loop on a thread of its own. kj objects must be made, used and destroyed on that thread, so an
/// owner tears its own down through run() before it destroys the loop.
class Loop {
 public:
  /// The thread runs under NeverBlock, with that disposer. Throws `unavailable` if the system has no thread
  /// or descriptors for it.
  explicit Loop(const char* thread_name, NeverBlock::Disposer disposer = {});
  ~Loop();

  /// Runs what has been posted, drops what was spawned and joins the thread. Not from the loop's thread.
  void stop();

  /// From any thread: runs `task` on the loop, in order. False, and the task is dropped, after stop().
  bool post(std::function<void()> task);

  /// From another thread: runs `task` on the loop and waits. Rethrows, a kj exception as an Error.
  void run(const std::function<void()>& task);

  // The rest is for the loop's thread only.

  kj::UnixEventPort& port();

  /// Resolves after `delay`.
  kj::Promise<void> sleep(Duration delay);

  /// Fails as `timeout`, saying that `what` took too long, unless the promise resolves first.
  template <class T>
  kj::Promise<T> within(Duration timeout, const char* what, kj::Promise<T> promise) {
    if (!has_limit(timeout)) return promise;
    return promise.exclusiveJoin(
        sleep(timeout).then([what, timeout]() -> kj::Promise<T> { return took_too_long(what, timeout); }));
  }

  /// Keeps a promise going until it ends or the loop stops. A failure is logged at debug level.
  void spawn(kj::Promise<void> promise);

  /// Checks a watchdog periodically for as long as its connection lives. One timer serves them all.
  void keep_checking(std::weak_ptr<TcpWatchdog> watchdog);

 private:
  struct Context;

  static kj::Exception took_too_long(const char* what, Duration timeout);
  void serve(std::promise<void>& started);
  kj::Promise<void> run_posted();
  kj::Promise<void> check_watchdogs();

  Doorbell doorbell_;
  Context* context_ = nullptr;  // Lives on the loop thread's stack.
  Mutex mutex_;
  std::vector<std::function<void()>> posted_ ROLLCALL_GUARDED_BY(mutex_);
  bool stopping_ ROLLCALL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

/// An Error crosses a chain of kj promises inside a kj exception. Any other kj exception becomes
/// `unavailable`.
kj::Exception to_kj(const Error& error);
Error to_error(const kj::Exception& exception);

/// The errno of the SystemError that the exception carries, or 0.
int error_number(const kj::Exception& exception);

/// Runs `step`, which returns a promise, and turns an Error that it throws into a failed promise.
template <class Step>
auto catch_errors(Step&& step) -> decltype(step()) {
  try {
    return step();
  } catch (const Error& error) {
    return to_kj(error);
  }
}

}  // namespace rollcall::detail
