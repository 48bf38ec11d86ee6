#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

/// The part of `whole` that goes to `index` when `count` share it as evenly as they can.
template <class T>
std::span<T> share_of(std::span<T> whole, std::size_t index, std::size_t count) {
  const std::size_t begin = whole.size() * index / count;
  return whole.subspan(begin, whole.size() * (index + 1) / count - begin);
}

/// The samples of each training step. They depend on the step alone, so all workers agree without talking,
/// and a job can resume anywhere. Each epoch has an order of its own, and leaves out what does not fill a
/// batch.
class Batches {
 public:
  Batches(std::size_t samples, std::size_t batch_size) : batch_size_(batch_size), order_(samples) {
    if (batch_size == 0 || batch_size > samples) {
      throw std::runtime_error("the batch size must be from 1 to " + std::to_string(samples) +
                               ", the number of training samples");
    }
  }

  std::size_t steps_per_epoch() const { return order_.size() / batch_size_; }

  /// Valid until the next call.
  std::span<const std::size_t> at(std::size_t step) {
    if (const std::size_t epoch = step / steps_per_epoch(); epoch != epoch_) {
      epoch_ = epoch;
      std::iota(order_.begin(), order_.end(), 0);
      std::shuffle(order_.begin(), order_.end(), std::mt19937(epoch));
    }
    return std::span(order_).subspan(step % steps_per_epoch() * batch_size_, batch_size_);
  }

 private:
  std::size_t batch_size_;
  std::vector<std::size_t> order_;
  std::optional<std::size_t> epoch_;  // The one that order_ is for.
};

}  // namespace example
