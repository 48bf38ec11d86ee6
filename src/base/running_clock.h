#pragma once

#include <algorithm>
#include <optional>

#include "base/clock.h"

namespace rollcall::detail {

/// Counts only the time in which this process ran. A process that was stopped, swapped out or starved could
/// not hear its peers, so it must not hold that time against them. The owner wakes at known intervals, and
/// whatever a wake-up is late by is left out. It reads no clock itself.
class RunningClock {
 public:
  /// Advances to `now`, counting at most `most` of the time since the last advance. The first counts nothing.
  void advance(TimePoint now, Clock::duration most) {
    if (last_) elapsed_ += std::max(std::min(now - *last_, most), Clock::duration::zero());
    last_ = std::max(now, last_.value_or(now));
  }

  Clock::duration elapsed() const { return elapsed_; }

 private:
  std::optional<TimePoint> last_;
  Clock::duration elapsed_{0};
};

}  // namespace rollcall::detail
