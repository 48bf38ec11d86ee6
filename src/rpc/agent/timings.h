#pragma once

#include <chrono>

// The tuned durations of joining and leaving.
namespace rollcall::detail {

/// The pauses while leave() waits for its callers to close their connections. The first is about a round
/// trip, and they double, so that a frozen caller costs little.
inline constexpr std::chrono::microseconds kFirstLeavePause{200};
inline constexpr std::chrono::milliseconds kLongestLeavePause{50};

/// How long leave() keeps the messages of finished collectives for the other members, if there is no
/// peer_timeout to go by.
inline constexpr std::chrono::seconds kLongestWaitForTakers{30};

}  // namespace rollcall::detail
