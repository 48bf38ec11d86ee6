#pragma once

#include <chrono>

#include "base/clock.h"

namespace rollcall::detail {

/// How long a thread polls for something before it sleeps. It is longer than a sleeper takes to wake, or two
/// workers that had once slept would go on missing each other.
inline constexpr std::chrono::microseconds kSpinTime{200};

/// Passes a moment between two polls, for a thread that has found nothing since `idle_since`.
///
/// It yields the core now and then, and almost at once while other threads want it. But a yield to a thread
/// that computes costs a whole time slice, where a sleeper would be woken at once; after such a yield this
/// returns false for a while, and the caller should sleep instead of polling.
bool spin_once(TimePoint now, TimePoint idle_since);

/// For a thread that keeps finding work: yields now and then, so that one that polls on the same core does
/// not wait for a whole time slice.
void offer_core(TimePoint now);

}  // namespace rollcall::detail
