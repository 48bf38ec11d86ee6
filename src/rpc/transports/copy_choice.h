#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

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

  /// The way for the next array. The slower one is tried again now and then.
  Way choose() {
    const Way faster = seconds_per_byte_[single_copy] <= seconds_per_byte_[ring] ? single_copy : ring;
    const std::uint64_t turn = ++arrays_;
    if (turn <= kFirstTrials) return turn % 2 == 1 ? single_copy : ring;
    return turn % kArraysPerTrial != 0 ? faster : faster == ring ? single_copy : ring;
  }

  void record(Way way, std::size_t bytes, Duration time) {
    const double sample = time.count() / static_cast<double>(bytes);
    double& estimate = seconds_per_byte_[way];
    // Being interrupted only ever makes a sample worse, so good news counts at once and bad news slowly.
    estimate = estimate == 0 || sample < estimate
                   ? sample
                   : estimate + (std::min(sample, 3 * estimate) - estimate) / 8;
  }

 private:
  static constexpr std::uint64_t kFirstTrials = 4;
  static constexpr std::uint64_t kArraysPerTrial = 64;

  std::array<double, 2> seconds_per_byte_{};
  std::uint64_t arrays_ = 0;
};

}  // namespace rollcall::detail
