#pragma once

#include <chrono>

// The tuned durations of joining and leaving.
namespace rollcall::detail {

/// The pauses while leave() waits for its callers to close their connections. The first is about a round
/// trip, and they double, so that a frozen caller costs little.
inline constexpr std::chrono::microseconds kFirstLeavePause{200};
inline constexpr std::chrono::milliseconds kLongestLeavePause{50};

/// How long leave() waits for what may never come, if there is no peer_timeout to go by.
inline constexpr std::chrono::seconds kLeavePatience{30};

}  // namespace rollcall::detail
