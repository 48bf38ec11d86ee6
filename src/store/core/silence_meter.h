#pragma once

#include "base/running_clock.h"

namespace rollcall::detail {

/// Measures how long a store has been silent, and says when to ping it and when to give up. Every client and
/// the proxy use it, and so do the nodes of `rollcall run` for each other. Only sleeps count, and none for
/// longer than it was meant to last, so the time for which this process was itself stopped is left out.
class SilenceMeter {
 public:
  explicit SilenceMeter(Duration limit) : limit_(limit) {}

  /// When a sleep that starts now must end, at `deadline` at the latest.
  TimePoint start_sleep(TimePoint deadline);
  void end_sleep();

  /// In place of sleeps, for an owner that wakes on a schedule of its own: counts the time since the last
  /// call, but `most` at most. The first call counts nothing.
  void count_until(TimePoint now, Duration most);

  /// The store has shown that it is alive.
  void heard();

  /// True once in each silence, after a third of the limit.
  bool take_ping();

  bool has_expired() const { return has_limit(limit_) && silence() >= limit_; }
  Duration limit() const { return limit_; }

 private:
  Duration silence() const { return clock_.elapsed() - heard_at_; }

  Duration limit_;
  RunningClock clock_;
  Clock::duration heard_at_{0};  // On that clock.
  Clock::duration planned_sleep_{0};
  bool pinged_ = false;
};

}  // namespace rollcall::detail
