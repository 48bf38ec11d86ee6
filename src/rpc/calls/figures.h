#pragma once

#include <rollcall/stats.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <ctime>
#include <vector>

#include "base/clock.h"

// Cheap ways to gather the figures of stats() on the path of a call.
namespace rollcall::detail {

inline constexpr std::size_t kOldestCallsShown = 8;

/// The time of the kernel's last tick, which is several times quicker to read than Clock.
inline TimePoint coarse_now() {
  timespec time;
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return TimePoint(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

/// Cuts a list down to its kOldestCallsShown oldest calls, oldest first. `born` gives the key to order a call
/// by.
template <class Call, class Born>
void keep_oldest(std::vector<Call>& calls, Born born) {
  const auto end = calls.begin() + std::min(calls.size(), kOldestCallsShown);
  std::partial_sort(calls.begin(), end, calls.end(),
                    [&](const Call& left, const Call& right) { return born(left) < born(right); });
  calls.erase(end, calls.end());
}

/// Weighted times, in eight buckets to each power of two. Its owner locks it.
class TimeHistogram {
 public:
  void add(Clock::duration time, std::uint64_t weight) {
    const auto nanoseconds = static_cast<std::uint64_t>(std::clamp<std::int64_t>(time.count(), 0, kLongest));
    const int shift = std::max(0, static_cast<int>(std::bit_width(nanoseconds)) - 4);
    weights_[8 * static_cast<std::size_t>(shift) + (nanoseconds >> shift)] += weight;
  }

  /// The middle of the bucket that holds this share of the weight, counted from the quickest; or zero.
  Duration quantile(double share) const;

 private:
  static constexpr int kBits = 50;  // Thirteen days.
  static constexpr std::int64_t kLongest = (std::int64_t{1} << kBits) - 1;

  std::array<std::uint64_t, std::size_t{8} * (kBits - 2)> weights_{};
};

}  // namespace rollcall::detail
