#include "rpc/calls/figures.h"

#include <cmath>
#include <numeric>

namespace rollcall::detail {

Duration TimeHistogram::quantile(double share) const {
  const std::uint64_t total = std::accumulate(weights_.begin(), weights_.end(), std::uint64_t{0});
  if (total == 0) return {};
  const auto wanted = static_cast<std::uint64_t>(std::ceil(share * static_cast<double>(total)));
  int bucket = 0;
  for (std::uint64_t sum = weights_[0]; sum < std::clamp<std::uint64_t>(wanted, 1, total);) {
    sum += weights_[++bucket];
  }
  const int shift = std::max(0, bucket / 8 - 1);
  return std::chrono::duration<double, std::nano>(std::ldexp(bucket - 8 * shift + 0.5, shift));
}

}  // namespace rollcall::detail
