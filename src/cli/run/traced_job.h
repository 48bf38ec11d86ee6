#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "cli/run/job.h"

namespace rollcall::detail {

/// `rollcall run --trace FILE`. The workers record into the folder FILE.parts, and this merges what they
/// leave there.
class TracedJob {
 public:
  /// Makes the folder. Throws invalid_argument.
  explicit TracedJob(const Setting& file);

  /// An absolute path, for ROLLCALL_TRACE.
  const std::string& folder() const { return folder_; }

  /// For when the job has ended with that exit status: merges the parts, and says what it has written or why
  /// it could not.
  /// If a signal stops it first, it keeps the parts and ends this process. `signals` comes from
  /// run_with_watchdog().
  void finish(const Job& job, int status, int signals);

 private:
  /// Returns the line to print.
  std::string merge(const Job& job);

  std::string merge_command() const;

  const std::string file_;
  const std::string folder_;
  const std::int64_t started_;  // On the wall clock. The parts of earlier jobs end before it.

  // Whichever thread sets this first decides: the merge deletes the parts, or a stop keeps them.
  std::atomic_flag are_parts_claimed_;
};

}  // namespace rollcall::detail
