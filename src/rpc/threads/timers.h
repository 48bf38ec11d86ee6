#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/system.h"

namespace rollcall::detail {

/// Runs brief actions at given times on a thread of its own, which sleeps while none is due. Unlike the kj
/// loop's timers, these resolve microseconds, and setting one wakes nobody. Safe for any thread.
class Timers {
 public:
  using Handle = std::pair<TimePoint, std::uint64_t>;

  Timers();
  ~Timers() { stop(); }

  /// The action runs with no lock held. It must not block, and must run no user code.
  Handle schedule(TimePoint time, std::function<void()> action);

  /// An action that is already starting still runs.
  void cancel(const Handle& handle);

  /// Joins the thread. No action runs afterwards.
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

}  // namespace rollcall::detail
