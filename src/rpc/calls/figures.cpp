#include "rpc/calls/figures.h"

#include <cmath>
#include <numeric>

namespace rollcall::detail {

FunctionStats::Times TimeHistogram::summary() const {
  using Times = FunctionStats::Times;
  Times times{std::accumulate(weights_.begin(), weights_.end(), std::uint64_t{0}), sum_};
  if (times.count == 0) return times;
  times.buckets.resize(Times::kBounds.size());
  std::uint64_t quicker = 0;
  for (int bucket = 0; quicker < times.count; ++bucket) {
    if (weights_[bucket] == 0) continue;
    const int shift = std::max(0, bucket / 8 - 1);
    const Duration middle(bucket == 0 ? 0 : 1e-9 * std::ldexp(bucket - 8 * shift + 0.5, shift));
    if (2 * quicker < times.count) times.p50 = middle;
    if (100 * quicker < 99 * times.count) times.p99 = middle;
    quicker += weights_[bucket];
    for (std::size_t i = 0; i < times.buckets.size(); ++i) {
      if (middle.count() <= Times::kBounds[i]) times.buckets[i] = quicker;
    }
  }
  return times;
}

void CallTimes::add(std::uint64_t name_hash, std::string_view name, const Sample& sample) noexcept try {
  // A caller may make names up, and each entry takes 6 KiB.
  constexpr std::size_t kMostFunctions = 1024;
  const Clock::duration latency = Clock::now() - sample.start;
  const SpinMutexLock lock(mutex_);
  if (entries_.size() == kMostFunctions && !entries_.contains(name_hash)) return;
  Entry& entry = entries_[name_hash];
  if (entry.name.empty()) entry.name = name;
  entry.latency.add(latency, sample.weight);
  entry.credit_wait.add(sample.credit_wait, sample.weight);
} catch (const std::bad_alloc&) {
  return;
}

std::vector<Stats::CalledFunction> CallTimes::stats() {
  std::vector<Stats::CalledFunction> all;
  const SpinMutexLock lock(mutex_);
  all.reserve(entries_.size());
  for (const auto& [hash, entry] : entries_)
    all.push_back({entry.name, entry.latency.summary(), entry.credit_wait.summary()});
  return all;
}

}  // namespace rollcall::detail
