#pragma once

#include <chrono>

namespace rollcall::detail {

// The tuned durations of the transports.

/// A call that follows the last write more closely than this is part of a burst, and may wait to share a
/// write.
inline constexpr std::chrono::microseconds kBurstGap{100};

/// How long a thread that waits for a reply reads the lane itself before it leaves that to the pool. This
/// also bounds how late it sees a failure that does not come through the lane.
inline constexpr std::chrono::milliseconds kLongestBorrow{1};

/// How often the length of Cap'n Proto's write queue is measured while it is long. It has no notification.
inline constexpr std::chrono::milliseconds kCapnpQueuePollInterval{2};

// Opening connections while descriptors are short.

/// How often a socket that waits for a descriptor looks again. Peers close theirs within about a round trip.
inline constexpr std::chrono::milliseconds kRoomCheckInterval{10};

/// How often the queue of links is looked at. This also paces the use of the reserve.
inline constexpr std::chrono::milliseconds kAdmissionInterval{20};

/// How long a caller that may use only shared memory gives its callee to free a descriptor, before each
/// retry.
inline constexpr std::chrono::seconds kSharedMemoryRetryPause{1};

/// How long a count of the application's descriptors is used. Counting costs time in proportion to the limit.
inline constexpr std::chrono::milliseconds kDescriptorCountLifetime{100};

}  // namespace rollcall::detail
