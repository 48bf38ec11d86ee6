#pragma once

#include <chrono>

namespace rollcall::detail {

// The tuned durations of sockets and event loops.

/// The longest that TCP may back off between retransmissions, and so about how long a connection stays
/// stalled once an outage has ended. Linux accepts nothing shorter.
inline constexpr std::chrono::milliseconds kLongestRetransmitPause{1000};

/// How often a connection with unacknowledged bytes is checked. With the pause above, the kernel by itself
/// would give up after 14 s, or after 4 s where tcp_retries2 is lowered to 5, and a check has to come before
/// that.
inline constexpr std::chrono::seconds kTcpCheckInterval{1};

/// The longest pause between keepalive probes on a connection between workers. An idle connection to an
/// unreachable host breaks up to this much later than a busy one.
inline constexpr std::chrono::seconds kLongestWorkerKeepalive{5};

/// How long one of a peer's addresses is tried alone. RFC 8305 recommends this value.
inline constexpr std::chrono::milliseconds kConnectHeadStart{250};

/// How long the other addresses are tried after the likeliest has failed. It allows for one lost SYN.
inline constexpr std::chrono::milliseconds kTimeForOtherAddresses{3000};

/// How soon a listener looks again whether its owner has room for another connection.
inline constexpr std::chrono::milliseconds kAcceptPauseWithoutRoom{10};

/// How soon a listener tries again after accept() has failed, which is usually for want of descriptors.
inline constexpr std::chrono::milliseconds kAcceptPauseAfterFailure{100};

/// How long exit() waits for the event loops to park. The exiting thread may be one of them, so there is a
/// limit.
inline constexpr std::chrono::milliseconds kTimeToParkLoops{500};

}  // namespace rollcall::detail
