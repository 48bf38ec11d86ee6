// A parameter server for python/train.py. It holds named tensors, and applies each gradient with Adam as it
// comes. It knows nothing of the model.

#include <rollcall/rollcall.h>
#include <rollcall/tensor.h>

#include <cmath>
#include <map>
#include <mutex>
#include <stdexcept>
#include <vector>

namespace {

using rollcall::Tensor;
using NamedTensors = std::map<std::string, Tensor>;

struct Snapshot {
  std::int64_t steps = 0;  // How many pushes have been applied, from all trainers together.
  NamedTensors weights;
};
ROLLCALL_FIELDS(Snapshot, steps, weights)

class Parameter {
 public:
  explicit Parameter(const Tensor& initial)
      : weights_(initial.clone()), mean_(initial.size()), square_(initial.size()) {}

  // A tensor must not change once it has been sent.
  Tensor copy() const { return weights_.clone(); }

  void apply(const Tensor& gradient, float learning_rate) {
    constexpr float kKeptMean = 0.9F, kKeptSquare = 0.999F, kEpsilon = 1e-8F;
    if (!std::ranges::equal(gradient.shape(), weights_.shape()))
      throw std::invalid_argument("a gradient has the wrong shape");
    ++steps_;
    const float rate =
        learning_rate * std::sqrt(1 - std::pow(kKeptSquare, steps_)) / (1 - std::pow(kKeptMean, steps_));
    const std::span<const float> slopes = gradient.as<float>();
    const std::span<float> weights = weights_.as<float>();
    for (std::size_t i = 0; i < weights.size(); ++i) {
      // The tiny terms keep the averages of an unused weight from becoming subnormal numbers, which are slow.
      mean_[i] = kKeptMean * mean_[i] + (1 - kKeptMean) * slopes[i] + 1e-30F;
      square_[i] = kKeptSquare * square_[i] + (1 - kKeptSquare) * slopes[i] * slopes[i] + 1e-30F;
      weights[i] -= rate * mean_[i] / (std::sqrt(square_[i]) + kEpsilon);
    }
  }

 private:
  Tensor weights_;
  std::vector<float> mean_;
  std::vector<float> square_;
  float steps_ = 0;
};

std::mutex mutex;  // Handlers run at the same time. It guards the two below.
std::map<std::string, Parameter> parameters;
std::int64_t steps = 0;

Snapshot snapshot() {
  Snapshot now{steps, {}};
  for (const auto& [name, parameter] : parameters) now.weights.emplace(name, parameter.copy());
  return now;
}

// Only the first trainer's initial weights count, so a replacement gets those that have been trained.
Snapshot pull(const NamedTensors& initial) {
  const std::lock_guard lock(mutex);
  for (const auto& [name, tensor] : initial) parameters.try_emplace(name, tensor);
  return snapshot();
}
ROLLCALL_REGISTER(pull);

Snapshot push(const NamedTensors& gradients, float learning_rate) {
  const std::lock_guard lock(mutex);
  for (const auto& [name, gradient] : gradients) parameters.at(name).apply(gradient, learning_rate);
  ++steps;
  return snapshot();
}
ROLLCALL_REGISTER(push);

}  // namespace

int main() {
  rollcall::init_rpc("server" + std::to_string(rollcall::launch_info().rank));
  rollcall::shutdown();  // Serves until every trainer is done.
}
