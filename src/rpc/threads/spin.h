#pragma once

#include <chrono>

#include "base/clock.h"

namespace rollcall::detail {

/// How long a thread polls for something before it sleeps.
inline constexpr std::chrono::microseconds kSpinTime{50};

/// Passes a moment between two polls, for a thread that has found nothing since `idle_since`.
///
/// It yields the core now and then, and every time while other threads want it. But a yield to a thread that
/// computes costs a whole time slice, where a sleeper would be woken at once; after such a yield this returns
/// false for a while, and the caller should sleep instead of polling.
bool spin_once(TimePoint now, TimePoint idle_since);

}  // namespace rollcall::detail
