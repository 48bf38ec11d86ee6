#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "base/background.h"
#include "base/clock.h"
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
  void set_alarm(TimePoint time);

  const Fd alarm_;
  std::mutex mutex_;  // Guards the four below. No other lock is taken under it.
  std::map<Handle, std::function<void()>> actions_;
  std::uint64_t scheduled_ = 0;
  TimePoint alarm_time_ = kNever;
  bool stopping_ = false;
  std::thread thread_;
};

/// One action that is put off again and again, as a watchdog is. Waking the timer thread would cost a busy
/// worker far more than moving the time does. Its owner's lock guards set() and clear(); the action takes
/// that lock, may run early if it was already starting, and calls one of the two.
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

  /// These two need no lock.
  bool is_set() const { return is_set_beyond(TimePoint::min()); }
  bool is_set_beyond(TimePoint time) const { return time_.load(std::memory_order_relaxed) > time; }

 private:
  Timers& timers_;
  const std::function<void()> action_;
  Timers::Handle handle_{};
  std::atomic<TimePoint> time_{TimePoint::min()};
};

}  // namespace rollcall::detail
