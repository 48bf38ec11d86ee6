#pragma once

#include <chrono>

// The tuned durations of src/base.
namespace rollcall::detail {

/// How long a thread sleeps between tries at a SpinLock whose holder is not running. The short sleep lets a
/// holder that was merely preempted finish. The long one, after some 50 ms of those, spares the processor.
inline constexpr std::chrono::microseconds kSpinLockShortSleep{20};
inline constexpr std::chrono::microseconds kSpinLockLongSleep{1000};

}  // namespace rollcall::detail
