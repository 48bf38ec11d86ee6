// Data-parallel training: every worker keeps the whole model, and all_reduce adds up their gradients.
//   rollcall run -n 4 -- ./data_parallel [FOLDER_OF_IDX_FILES]

#include <rollcall/rollcall.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

#include "common/batches.h"
#include "common/model.h"

namespace {

constexpr std::size_t kEpochs = 3;
constexpr std::size_t kBatchSize = 200;  // Over all workers.
constexpr double kLearningRate = 0.2;    // At the start; it falls evenly to zero.

std::vector<float> train(const example::Dataset& data) {
  example::Batches batches(data.size(), kBatchSize);
  const std::size_t steps = kEpochs * batches.steps_per_epoch();
  std::vector<float> weights(example::kWeights);
  std::vector<float> gradient(example::kWeights);
  std::array<double, 1> loss{};

  for (std::size_t step = 0; step < steps; ++step) {
    const auto samples = example::share_of(batches.at(step), rollcall::rank(), rollcall::world_size());
    loss[0] += example::compute_gradient(weights, data, samples, gradient);

    // Every worker gets the same bits, so the copies of the model never drift apart.
    rollcall::all_reduce(gradient);
    const auto rate =
        static_cast<float>(kLearningRate * static_cast<double>(steps - step) / steps / kBatchSize);
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= rate * gradient[i];

    if ((step + 1) % batches.steps_per_epoch() != 0) continue;
    rollcall::all_reduce(loss);
    if (rollcall::is_master()) {
      std::printf("epoch %zu: loss %.5f\n", (step + 1) / batches.steps_per_epoch(),
                  loss[0] / static_cast<double>(batches.steps_per_epoch() * kBatchSize));
    }
    loss[0] = 0;
  }
  return weights;
}

}  // namespace

int main(int argc, char** argv) try {
  const char* const folder = argc > 1 ? argv[1] : example::kDefaultDataFolder;
  const example::Dataset training_set = example::load_dataset(folder, example::Split::train);
  const example::Dataset test_set = example::load_dataset(folder, example::Split::test);

  const rollcall::Scope job;
  const std::vector<float> weights = train(training_set);
  const auto copies = rollcall::all_gather(weights);
  if (rollcall::is_master()) {
    std::printf("test accuracy %.2f%%; %td of %zu workers have these very weights\n",
                100 * example::accuracy(weights, test_set), std::count(copies.begin(), copies.end(), weights),
                copies.size());
  }
  rollcall::shutdown();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
