#pragma once

#include <chrono>

// The tuned durations of src/base.
namespace rollcall::detail {

/// How long a thread sleeps between tries at a SpinLock whose holder is not running. The short sleep lets a
/// holder that was merely preempted finish. The long one, after some 50 ms of those, spares the processor.
inline constexpr std::chrono::microseconds kSpinLockShortSleep{20};
inline constexpr std::chrono::microseconds kSpinLockLongSleep{1000};

/// When no background task has started for this long, the running ones may be waiting for the queued ones, so
/// another thread is added. A thread that has had no work for this long ends.
inline constexpr std::chrono::milliseconds kLongestBackgroundStall{50};

/// How long exit() waits for threads to leave an ExitGate. It must be bounded, because a thread never leaves
/// in a child of fork(), or when a log sink blocks.
inline constexpr std::chrono::milliseconds kLongestExitGateWait{200};

/// How long flush_log() waits. A sink that blocks must not keep a worker from leaving or exiting.
inline constexpr std::chrono::seconds kLongestLogFlush{1};

/// How long a wait lasts before it is first logged, unless ROLLCALL_WAIT_WARNING says otherwise. Healthy jobs
/// seldom wait longer, and somebody who watches a stuck one has not given up yet.
inline constexpr std::chrono::seconds kDefaultWaitWarning{10};

/// How often a wait asks its thread's InterruptCheck. A person who presses Ctrl-C notices no such delay.
inline constexpr std::chrono::milliseconds kInterruptCheckInterval{100};

}  // namespace rollcall::detail
