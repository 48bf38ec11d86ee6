#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <string>

#include "base/clock.h"
#include "base/mutex.h"
#include "rpc/exec/timings.h"

namespace rollcall::detail {

/// Logs the failures of futures that were dropped unread: the first of each function at once, and then
/// counts. Safe for any thread, and never blocks.
class UnobservedFailures {
 public:
  static constexpr Duration kTimeBetweenCounts = kUnobservedFailureLogInterval;

  void add(const std::exception_ptr& failure);

  /// Logs what has been counted, for each function whose last line is at least `interval` old.
  void log_counts(Duration interval);

  std::uint64_t total() const;

 private:
  struct Tally {
    TimePoint last_line;
    std::uint64_t unlogged = 0;
    std::string latest{};
  };

  mutable Mutex mutex_;
  std::map<std::string, Tally> by_function_ ROLLCALL_GUARDED_BY(mutex_);
  std::uint64_t total_ ROLLCALL_GUARDED_BY(mutex_) = 0;
};

}  // namespace rollcall::detail
