#pragma once

#include <chrono>

// The tuned durations of calls.
namespace rollcall::detail {

/// A handler that last took no longer than this is quick. Earlier replies wait for it, to share a write with
/// its own, since a write of their own would cost about as much.
inline constexpr std::chrono::microseconds kQuickHandler{5};

/// A handler that last took longer than this is slow. That is several times what it costs to wake a thread,
/// so another one takes over the polling and the queue before it starts.
inline constexpr std::chrono::microseconds kSlowHandler{100};

/// How long a thread waits for a result that may come unasked, before it asks. Only a call can be told that
/// the result will never come.
inline constexpr std::chrono::milliseconds kLongestWaitForEarlyResult{1};

/// A full window that has not moved for this long, towards a worker whose own handlers are blocked, is taken
/// for a deadlock. A worker that is merely busy answers some call sooner.
inline constexpr std::chrono::seconds kStandstillOfACycle{1};

/// How often a thread that waits for room in the window checks whether its pool has run out of threads. The
/// pool itself finds that out no more often.
inline constexpr std::chrono::seconds kStarvationCheckInterval{1};

}  // namespace rollcall::detail
