#pragma once

#include <chrono>

// The tuned durations of the control plane.
namespace rollcall::detail::control {

using std::chrono::milliseconds;
using std::chrono::seconds;

/// Between the rounds of upkeep: renewing credit, looking for deadlocks and freeing memory.
inline constexpr seconds kUpkeepInterval{1};

/// A handler that has waited less than this in a nested call says nothing about a deadlock.
inline constexpr milliseconds kShortestSuspiciousWait{500};

/// How long freed blocks are kept for the next large array. Touching fresh pages costs more than copying.
inline constexpr seconds kTimeToKeepBlocks{5};

/// When descriptors are short, a connection that only carries pings is closed after this long without one. A
/// worker that cares pings every second. The second time applies once no descriptor at all is left.
inline constexpr milliseconds kQuietPingConnection{2500};
inline constexpr milliseconds kQuietPingConnectionWhenFull{100};

/// The longest that a connection waits for a descriptor. A ping counts as unanswered meanwhile, so a quarter
/// of peer_timeout applies if that is less.
inline constexpr seconds kLongestWaitForDescriptor{5};

/// Between two tries to find out whether a barrier has opened, while the store is being reconnected.
inline constexpr milliseconds kPauseBeforeAskingAgain{50};

/// How long leaving waits for a background call to the store. Only a store that the application gave, and
/// that is stuck, takes that long.
inline constexpr seconds kTimeForBackgroundCalls{1};

}  // namespace rollcall::detail::control
