#pragma once

#include <chrono>

// The tuned durations of remote objects.
namespace rollcall::detail {

/// A call that adds or releases a hold is repeated if its connection fails. The pause doubles each time, so
/// the attempts span two seconds: long enough to reconnect, and short enough not to hold up shutdown() for
/// long.
inline constexpr std::chrono::milliseconds kFirstHoldRetryPause{16};
inline constexpr int kMostHoldAttempts = 8;

}  // namespace rollcall::detail
