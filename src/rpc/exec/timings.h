#pragma once

#include <chrono>

// The tuned durations of threads, polling and futures.
namespace rollcall::detail {

// Busy polling.

/// How long a thread polls for something before it sleeps. It is longer than a sleeping thread takes to wake;
/// otherwise two workers that had slept once would each fall asleep again before the other had answered.
inline constexpr std::chrono::microseconds kSpinTime{200};

/// How often a thread that finds nothing yields its core, while no other thread seems to want it.
inline constexpr std::chrono::microseconds kTimeBetweenIdleYields{10};

/// How often a thread that keeps finding work yields, so that a peer on the same core can answer it.
inline constexpr std::chrono::microseconds kTimeBetweenBusyYields{100};

/// A yield that takes longer than the system call alone has let another thread run, so the core is shared.
inline constexpr std::chrono::microseconds kYieldThatSwitched{2};

/// A yield that takes this long has given a whole time slice to a thread that computes.
inline constexpr std::chrono::milliseconds kYieldThatLostASlice{1};

/// After such yields, a thread sleeps instead of polling for a period that grows from about one time slice.
/// The limit is how late it may notice that the core is free again.
inline constexpr std::chrono::milliseconds kShortestSpinBackoff{4};
inline constexpr std::chrono::milliseconds kLongestSpinBackoff{250};

// The poller.

/// How long output may wait for more, to share one write. It is the most that batching adds to a call's
/// latency.
inline constexpr std::chrono::microseconds kLongestFlushDelay{200};

/// A new batch gets at least this long. If the flush alarm would ring sooner, it is moved.
inline constexpr std::chrono::microseconds kShortestFlushDelay{40};

/// A source that no waiting thread has borrowed for this long goes back to the pool. It is longer than the
/// gap between a loop's blocking calls, so that the source does not change hands at each.
inline constexpr std::chrono::milliseconds kReclaimInterval{1};

/// How often the poller asks epoll about idle sources while it busy-polls others. Each time is a system call.
inline constexpr std::chrono::microseconds kEpollInterval{10};

// The pool.

/// When nobody has polled, or tasks have waited, for this long, another thread is brought in. It bounds how
/// long a handler that turns out slow holds up others, to 2 ms with the time that the thread takes to wake.
inline constexpr std::chrono::microseconds kLongestPoolStall{1800};

/// A pool thread that has had no work for this long ends, so that an idle worker keeps only one.
inline constexpr std::chrono::seconds kLongestPoolIdle{1};

/// How often a thread that waits for a running slot checks whether the running tasks are stuck.
inline constexpr std::chrono::milliseconds kSlotCheckInterval{500};

/// A task that has used this much processor time between two such checks is computing, not waiting for a
/// lock.
inline constexpr std::chrono::milliseconds kCpuTimeOfComputing{5};

/// What may be a deadlock, but is more likely slow work, gets this long to end before the pool bends its
/// limits.
inline constexpr std::chrono::seconds kSuspectedDeadlockTime{10};

/// The slots that were added against a deadlock halve this often, so that the pool returns to its limit
/// slowly.
inline constexpr std::chrono::minutes kExtraSlotsHalfLife{1};

/// While a worker leaves, how often it checks whether its blocked handlers need suspended coroutines resumed.
inline constexpr std::chrono::milliseconds kLeavingCheckInterval{20};

/// After this long it resumes them anyway, as a handler may be waiting for one in a way that the pool cannot
/// see.
inline constexpr std::chrono::seconds kLeavingResumeDelay{1};

/// How long exit() waits for running handlers. Most end sooner, and one that never does must not stop the
/// exit.
inline constexpr std::chrono::milliseconds kLongestFreezeWait{500};

// Futures.

/// A wait for a future appears in stats() after this long. Most are over sooner, and so cost no text or lock.
inline constexpr std::chrono::milliseconds kWaitListingDelay{20};

/// How often a listed wait refreshes what it is for, and checks whether the pool has run out of threads.
inline constexpr std::chrono::seconds kWaitRefreshInterval{1};

/// How often the count of a function's unobserved failures is logged, so that they cannot flood the log.
inline constexpr std::chrono::seconds kUnobservedFailureLogInterval{10};

}  // namespace rollcall::detail
