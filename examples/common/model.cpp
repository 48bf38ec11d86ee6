#include "common/model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace example {
namespace {

using Features = std::array<float, kPixels + 1>;
using Scores = std::array<float, kClasses>;

// The pixels, roughly centred on zero so that larger steps are stable, and a 1 for the bias.
Features features_of(std::span<const std::uint8_t> image) {
  Features features;
  std::ranges::transform(image, features.begin(), [](float pixel) { return pixel / 255 - 0.3F; });
  features.back() = 1;
  return features;
}

Scores scores_of(std::span<const float> weights, const Features& features) {
  Scores scores;
  for (std::size_t label = 0; label < kClasses; ++label) {
    const float* row = &weights[label * features.size()];
    scores[label] = std::transform_reduce(features.begin(), features.end(), row, 0.0F);
  }
  return scores;
}

}  // namespace

double compute_gradient(std::span<const float> weights, const Dataset& data,
                        std::span<const std::size_t> samples, std::span<float> gradient) {
  std::ranges::fill(gradient, 0.0F);
  double loss = 0;
  for (const std::size_t sample : samples) {
    const Features features = features_of(data.image(sample));
    const Scores scores = scores_of(weights, features);
    const std::size_t truth = data.labels[sample];

    const float highest = std::ranges::max(scores);  // Subtracted, so that exp() cannot overflow.
    float total = 0;
    for (const float score : scores) total += std::exp(score - highest);
    loss += std::log(total) + highest - scores[truth];

    for (std::size_t label = 0; label < kClasses; ++label) {
      const float error = std::exp(scores[label] - highest) / total - (label == truth ? 1.0F : 0.0F);
      float* row = &gradient[label * features.size()];
      for (std::size_t i = 0; i < features.size(); ++i) row[i] += error * features[i];
    }
  }
  return loss;
}

double accuracy(std::span<const float> weights, const Dataset& data) {
  std::size_t correct = 0;
  for (std::size_t sample = 0; sample < data.size(); ++sample) {
    const Scores scores = scores_of(weights, features_of(data.image(sample)));
    if (std::ranges::max_element(scores) - scores.begin() == data.labels[sample]) ++correct;
  }
  return static_cast<double>(correct) / static_cast<double>(data.size());
}

}  // namespace example
