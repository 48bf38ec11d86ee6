#pragma once

#include <rollcall/duration.h>

#include <chrono>

namespace rollcall::detail {

using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;

inline constexpr TimePoint kNever = TimePoint::max();

/// Whether a timeout ever expires. `forever` is zero, and a negative one means the same.
inline bool has_limit(Duration timeout) { return timeout > forever; }

/// The deadline to give a condition variable. Some builds of libstdc++, conda-forge's among them, move it to
/// the system clock, where kNever overflows into the past and the wait spins.
inline TimePoint waitable(TimePoint deadline) {
  constexpr TimePoint kFarEnough{std::chrono::years(150)};
  return deadline < kFarEnough ? deadline : kFarEnough;
}

/// When `timeout` expires. Zero or less, and anything too long for the clock, is kNever.
inline TimePoint deadline_after(Duration timeout, TimePoint now) {
  constexpr Duration kCentury{100.0 * 365 * 24 * 3600};
  if (!(has_limit(timeout) && timeout < kCentury)) return kNever;
  return now + std::chrono::ceil<Clock::duration>(timeout);
}

/// The same from now. It reads the clock only if there is a timeout.
inline TimePoint deadline_after(Duration timeout) {
  return has_limit(timeout) ? deadline_after(timeout, Clock::now()) : kNever;
}

/// The timeout that expires at `deadline`. One that has passed gives a tiny timeout, as zero would mean
/// never.
inline Duration timeout_until(TimePoint deadline, TimePoint now = Clock::now()) {
  if (deadline == kNever) return forever;
  const Duration left = deadline - now;
  return left > forever ? left : Duration(1e-9);
}

}  // namespace rollcall::detail
