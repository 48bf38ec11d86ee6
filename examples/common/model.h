#pragma once

// Softmax regression. The weights are one flat array, so that they are easy to split and to send.

#include <cstddef>
#include <span>

#include "common/dataset.h"

namespace example {

/// For each class, a weight for every pixel and then a bias. Zeros are a good start.
inline constexpr std::size_t kWeights = kClasses * (kPixels + 1);

/// Sets `gradient` to that of the cross-entropy loss, summed over the samples. Returns that sum.
double compute_gradient(std::span<const float> weights, const Dataset& data,
                        std::span<const std::size_t> samples, std::span<float> gradient);

/// The share of the images that the model labels correctly, from 0 to 1.
double accuracy(std::span<const float> weights, const Dataset& data);

}  // namespace example
