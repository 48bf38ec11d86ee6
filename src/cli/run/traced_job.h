#pragma once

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

  /// For when the workers have ended. Returns a line that says what it has written, or why it could not.
  std::string finish(const Job& job) const;

 private:
  const std::string file_;
  const std::string folder_;
  const std::int64_t started_;  // On the wall clock. The parts of earlier jobs end before it.
};

}  // namespace rollcall::detail
