#pragma once

#include <chrono>

// The tuned durations of regroup.
namespace rollcall::detail {

/// How long a worker waits in regroup before it first reports again. By then a renewal of the previous group
/// has most likely met a straggler or a lost message, and the coordinator can say which.
inline constexpr std::chrono::milliseconds kFirstRegroupRepeat{100};

/// The time between its later reports. It bounds what a broken connection costs, and how stale the wait is in
/// stats().
inline constexpr std::chrono::milliseconds kRegroupRepeat{400};

/// However many workers repeat their reports, the coordinator repeats its survey no more often than this.
inline constexpr std::chrono::milliseconds kShortestSurveyRepeat{250};

}  // namespace rollcall::detail
