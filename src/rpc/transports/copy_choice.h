#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "base/clock.h"

namespace rollcall::detail {

/// Chooses between the two ways for a large array to cross shared memory, by timing both.
///
/// A single copy by the kernel pins every page and keeps one core busy. Two copies through the ring run on
/// two cores at once, in their cache. Which is faster depends on the machine, on where the two processes run
/// and on how busy they are, by a factor of two or more either way.
class CopyChoice {
 public:
  enum Way { single_copy, ring };

  /// The way for the next array. Each period begins by timing several arrays in a row each way, since a
  /// single trial would find the caches cold, and uses the faster way for the rest.
  Way choose() const { return turn_ < kStreak ? ring : turn_ < 2 * kStreak ? single_copy : faster_; }

  /// For an array that went the way that choose() gave.
  void record(std::size_t bytes, Duration time) {
    if (turn_ < 2 * kStreak) seconds_per_byte_[turn_] = time.count() / static_cast<double>(bytes);
    turn_ = (turn_ + 1) % kPeriod;
    if (turn_ == 2 * kStreak) faster_ = median_from(kStreak) < median_from(0) ? single_copy : ring;
  }

 private:
  static constexpr std::size_t kStreak = 7;
  static constexpr std::size_t kPeriod = 256;

  double median_from(std::size_t first) {
    const auto streak = std::span(seconds_per_byte_).subspan(first, kStreak);
    std::sort(streak.begin(), streak.end());
    return streak[kStreak / 2];
  }

  std::array<double, 2 * kStreak> seconds_per_byte_{};
  std::size_t turn_ = 0;
  Way faster_ = ring;
};

}  // namespace rollcall::detail
