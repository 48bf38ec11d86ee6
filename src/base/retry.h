#pragma once

#include <algorithm>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/text.h"
#include "base/wait.h"

namespace rollcall::detail {

/// Paces a loop that tries something until it works: it backs off between the attempts, logs now and then
/// what is awaited, and ends at a deadline or on a stop request. In each function, `reason` is why the last
/// attempt failed, and may be empty.
class Retry {
 public:
  /// `awaited` follows "has waited 10 s for". `kind` is as in Stats::Wait.
  Retry(std::string awaited, TimePoint deadline, std::stop_token stop, std::string kind = "join");

  /// Throws `cancelled` or `timeout`, or logs if it is time to.
  void check(std::string_view reason);

  /// Backs off, and then checks.
  void pause(std::string_view reason);

  /// When check() next has something to do.
  TimePoint next_report() const { return std::min(next_line(), deadline_); }

  // The rest never throws, and is for loops that word their own errors.

  /// Sleeps, for longer the longer the loop has lasted, and logs if it is time to. A stop request or the
  /// deadline ends the sleep.
  void back_off(std::string_view reason);

  void log_if_due(std::string_view reason);
  TimePoint next_line() const { return wait_.next_line(); }

 private:
  std::string describe(std::string_view reason) const;

  const std::string awaited_;
  const TimePoint deadline_;
  const std::stop_token stop_;
  const TimePoint start_ = Clock::now();
  BlockingWait wait_;
};

}  // namespace rollcall::detail
