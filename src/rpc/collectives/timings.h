#pragma once

#include <chrono>

// The tuned durations of collectives and regroup.
namespace rollcall::detail {

/// How long a collective may go on after a member's leave(). If that member has done its part, the others are
/// only a step or two behind. If not, they mostly hear so at once, from the member or from each other.
inline constexpr std::chrono::seconds kTimeToFinishWithoutLeaver{3};

/// How long a worker waits in regroup before it first reports again. By then a renewal of the previous group
/// has most likely met a straggler or a lost message, and the coordinator can say which.
inline constexpr std::chrono::milliseconds kFirstRegroupRepeat{100};

/// The time between its later reports. It bounds what a broken connection costs, and how stale the wait is in
/// stats().
inline constexpr std::chrono::milliseconds kRegroupRepeat{400};

/// However many workers repeat their reports, the coordinator repeats its survey no more often than this.
inline constexpr std::chrono::milliseconds kShortestSurveyRepeat{250};

}  // namespace rollcall::detail
