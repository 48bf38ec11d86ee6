#pragma once

#include <rollcall/stats.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"

// Cheap ways to gather the figures of stats() on the path of a call.
namespace rollcall::detail {

inline constexpr std::size_t kOldestCallsShown = 8;

/// Reading the clock would slow quick calls noticeably, so of those only one in this many is timed.
inline constexpr unsigned kCallsPerTiming = 16;

/// Picks those calls, by their number. Multiplying by the golden ratio spreads the picks evenly, and unlike
/// every 16th call, they cannot coincide with a pattern in the calls.
inline bool is_sampled(std::uint64_t call) {
  return call * 0x9e3779b97f4a7c15 <= UINT64_MAX / kCallsPerTiming;
}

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
    sum_ += Duration(std::chrono::nanoseconds(nanoseconds)) * static_cast<double>(weight);
  }

  FunctionStats::Times summary() const;

 private:
  static constexpr int kBits = 50;  // Thirteen days.
  static constexpr std::int64_t kLongest = (std::int64_t{1} << kBits) - 1;

  std::array<std::uint64_t, std::size_t{8} * (kBits - 2)> weights_{};
  Duration sum_{};
};

/// The times of a worker's outgoing calls, by function. Safe for any thread.
class CallTimes {
 public:
  /// What is measured of one call.
  struct Sample {
    unsigned weight =
        0;  ///< How many calls it stands for. 0 if it is not timed, and the rest is then not set.
    TimePoint start{};
    Clock::duration credit_wait{};
    TimePoint unsent_since{};
  };

  /// For a call that has just ended. Without memory for a new function, it leaves the call out.
  void add(std::uint64_t name_hash, std::string_view name, const Sample& sample) noexcept;

  std::vector<Stats::CalledFunction> stats();

 private:
  struct Entry {
    std::string name;
    TimeHistogram latency;
    TimeHistogram credit_wait;
  };

  SpinMutex mutex_;
  std::unordered_map<std::uint64_t, Entry> entries_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
