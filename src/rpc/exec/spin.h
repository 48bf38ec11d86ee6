#pragma once

#include "base/clock.h"
#include "rpc/exec/timings.h"

namespace rollcall::detail {

/// Pauses between two polls, for a thread that has found nothing since `idle_since`.
///
/// It yields the core now and then, and at every call while other threads want the core. But a yield to a
/// thread that computes costs a whole time slice, whereas a sleeping thread is woken at once. After several
/// such yields this returns false for a while, and the caller should then sleep instead of polling.
bool spin_once(TimePoint now, TimePoint idle_since);

/// For a thread that keeps finding work: yields now and then, so that one that polls on the same core does
/// not wait for a whole time slice.
void offer_core(TimePoint now);

}  // namespace rollcall::detail
