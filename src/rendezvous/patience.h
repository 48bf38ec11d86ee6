#pragma once

#include <algorithm>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/text.h"
#include "base/wait.h"

namespace rollcall::detail {

/// Paces a loop that waits for something outside: it backs off, says now and then what is awaited, and ends.
class Patience {
 public:
  Patience(std::string awaited, TimePoint deadline, std::stop_token stop);

  /// Throws `cancelled` or `timeout`, or logs if it is time to. `reason` is why the last try failed.
  void check(std::string_view reason);

  /// Sleeps a little longer each time, then checks.
  void pause(std::string_view reason);

  /// When check() next has something to do.
  TimePoint next_report() const { return std::min(wait_.next_line(), deadline_); }

 private:
  std::string awaited_;
  TimePoint deadline_;
  std::stop_token stop_;
  TimePoint start_ = Clock::now();
  BlockingWait wait_;
  Clock::duration delay_ = std::chrono::milliseconds(2);
};

}  // namespace rollcall::detail
