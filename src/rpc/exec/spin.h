#pragma once

#include <optional>

#include "base/clock.h"
#include "rpc/exec/timings.h"

namespace rollcall::detail {

/// How long a worker's threads may poll for something before they sleep.
struct SpinPolicy {
  /// From the `spin` setting. Without one it adapts, and is off under a CPU quota that leaves no core to
  /// spare.
  static SpinPolicy from(std::optional<Duration> setting, double cores_in_quota);

  Clock::duration longest = kSpinTime;
  bool is_adaptive = true;  ///< A thread then polls only while its recent waits have been short.
};

/// Pauses between two polls, for a thread that has found nothing since `idle_since`. False if the thread
/// should sleep instead.
///
/// It yields the core now and then, and at every call while other threads want the core. But a yield to a
/// thread that computes costs a whole time slice, whereas a sleeping thread is woken at once. After several
/// such yields this returns false for a while.
bool spin_once(const SpinPolicy& policy, TimePoint now, TimePoint idle_since);

/// Tells spin_once() how long this thread has had to wait for something, whether it polled or slept.
void note_wait(Clock::duration length);

/// The same for a thread that makes calls, at the start of each wait. Its time between waits counts too:
/// after a pause the callee is asleep, and waking it takes longer than polling is worth.
void note_start_of_wait(TimePoint now);

/// For a thread that keeps finding work: yields now and then, so that one that polls on the same core does
/// not wait for a whole time slice.
void offer_core(TimePoint now);

}  // namespace rollcall::detail
