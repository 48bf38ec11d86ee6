#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <thread>
#include <utility>

#include "base/background.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "base/system.h"

namespace rollcall::detail {

/// Runs brief actions at given times on a thread of its own, which sleeps while none is due. Unlike the kj
/// loop's timers, these resolve microseconds, and setting one wakes nobody. Safe for any thread.
class Timers {
 public:
  using Handle = std::pair<TimePoint, std::uint64_t>;

  /// The thread runs under NeverBlock, with that disposer.
  explicit Timers(NeverBlock::Disposer disposer);
  ~Timers() { stop(); }

  /// The action runs with no lock held. It must not block, and must run no user code.
  Handle schedule(TimePoint time, std::function<void()> action);

  /// An action that is already starting still runs.
  void cancel(const Handle& handle);

  /// Cancels one action and schedules another, without the thread waking at the first one's time.
  Handle replace(const Handle& handle, TimePoint time, std::function<void()> action);

  /// Joins the thread, and drops the actions that have not run.
  void stop();

 private:
  void serve();
  void set_alarm(TimePoint time) ROLLCALL_REQUIRES(mutex_);

  const Fd alarm_;
  Mutex mutex_;  // No other lock is taken under it.
  std::map<Handle, std::function<void()>> actions_ ROLLCALL_GUARDED_BY(mutex_);
  std::uint64_t scheduled_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  TimePoint alarm_time_ ROLLCALL_GUARDED_BY(mutex_) = kNever;
  bool stopping_ ROLLCALL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

/// A watchdog timer: one action whose time is moved again and again. Moving it costs a busy worker far less
/// than waking the timer thread would.
///
/// Call set() and clear() under the owner's lock. The action must take that lock, and call one of the two. It
/// may run although its time has just been moved, if it was already starting.
class Alarm {
 public:
  Alarm(Timers& timers, std::function<void()> action) : timers_(timers), action_(std::move(action)) {}

  void set(TimePoint time) {
    handle_ = timers_.replace(handle_, time, [this] { action_(); });
    time_.store(time, std::memory_order_relaxed);
  }

  void clear() {
    timers_.cancel(handle_);
    time_.store(TimePoint::min(), std::memory_order_relaxed);
  }

  /// is_set() and is_set_beyond() need no lock.
  bool is_set() const { return is_set_beyond(TimePoint::min()); }
  bool is_set_beyond(TimePoint time) const { return time_.load(std::memory_order_relaxed) > time; }

 private:
  Timers& timers_;
  const std::function<void()> action_;
  Timers::Handle handle_{};
  std::atomic<TimePoint> time_{TimePoint::min()};
};

}  // namespace rollcall::detail
