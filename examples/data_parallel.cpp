// Data-parallel training: every worker keeps the whole model, and all_reduce adds up their gradients.
//   rollcall run -n 4 -- ./data_parallel [FOLDER_OF_IDX_FILES [EPOCHS]]
// With `run --elastic --max-restarts 3` it carries on when workers are killed, and their successors join in.

#include <rollcall/rollcall.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <string>
#include <vector>

#include "common/batches.h"
#include "common/model.h"

namespace {

constexpr std::size_t kBatchSize = 200;  // Over all workers.
constexpr double kLearningRate = 0.2;    // At the start; it falls evenly to zero.

// All that a worker needs to join in.
struct Model {
  std::size_t step = 0;  // How many are done.
  std::vector<float> weights = std::vector<float>(example::kWeights);
  double epoch_loss = 0;
};
ROLLCALL_FIELDS(Model, step, weights, epoch_loss)

// A worker that has finished is in no group any more, but it answers this while it waits in shutdown().
constexpr rollcall::Function<Model()> kFinishedModel{"finished_model"};

bool fetch_finished_model(Model& model) {
  for (const rollcall::WorkerInfo& worker : rollcall::live_workers()) {
    try {
      model = rollcall::rpc_sync(worker.rank, kFinishedModel);
      return true;
    } catch (const rollcall::Error& error) {
      if (error.code() != rollcall::ErrorCode::unknown_function) throw;  // That one has not finished.
    }
  }
  return false;
}

// Gives every member the model that is furthest on. A newcomer lacks it, and so does a member on which the
// last all_reduce failed while it succeeded on others. False if that takes another group.
bool catch_up(const rollcall::Group& group, Model& model) {
  const std::vector<std::size_t> steps = group.all_gather(model.step);
  const auto furthest = std::ranges::max_element(steps);
  if (*furthest == 0 && rollcall::joined_late()) return !fetch_finished_model(model);
  if (*furthest != std::ranges::min(steps))
    model = group.broadcast(model, group.ranks()[furthest - steps.begin()]);
  return true;
}

class Training {
 public:
  Training(const char* folder, std::size_t epochs)
      : training_set_(example::load_dataset(folder, example::Split::train)),
        test_set_(example::load_dataset(folder, example::Split::test)),
        batches_(training_set_.size(), kBatchSize),
        steps_(epochs * batches_.steps_per_epoch()) {}

  Model run() {
    for (Model model;;) {
      const rollcall::Group group = rollcall::regroup("training");
      try {
        if (!catch_up(group, model)) continue;
        if (model.step >= steps_) {
          report(group, model);
          return model;
        }
        take_step(group, model);
      } catch (const rollcall::Error& error) {
        // A member is lost, or has gone on to regroup. The model is as it was, and the next group tries
        // again.
        const rollcall::ErrorCode code = error.code();
        if (code != rollcall::ErrorCode::worker_lost && code != rollcall::ErrorCode::unavailable) throw;
      }
    }
  }

 private:
  void take_step(const rollcall::Group& group, Model& model) {
    const auto samples = example::share_of(batches_.at(model.step), group.rank(), group.size());
    const auto gradient = std::span(sums_).first(example::kWeights);
    sums_.back() =
        static_cast<float>(example::compute_gradient(model.weights, training_set_, samples, gradient));

    // Every member gets the same bits, so the copies of the model never drift apart.
    group.all_reduce(sums_);
    const auto rate =
        static_cast<float>(kLearningRate * static_cast<double>(steps_ - model.step) / steps_ / kBatchSize);
    for (std::size_t i = 0; i < gradient.size(); ++i) model.weights[i] -= rate * gradient[i];
    model.epoch_loss += sums_.back();

    if (++model.step % batches_.steps_per_epoch() != 0) return;
    if (group.rank() == 0) {
      std::printf("epoch %zu: loss %.5f\n", model.step / batches_.steps_per_epoch(),
                  model.epoch_loss / static_cast<double>(batches_.steps_per_epoch() * kBatchSize));
    }
    model.epoch_loss = 0;
  }

  void report(const rollcall::Group& group, const Model& model) const {
    const auto copies = group.all_gather(model.weights);
    if (group.rank() != 0) return;
    std::printf("test accuracy %.2f%%; %td of %zu workers have these very weights\n",
                100 * example::accuracy(model.weights, test_set_), std::ranges::count(copies, model.weights),
                copies.size());
  }

  const example::Dataset training_set_;
  const example::Dataset test_set_;
  example::Batches batches_;
  const std::size_t steps_;
  std::vector<float> sums_ = std::vector<float>(example::kWeights + 1);  // The gradient, and then the loss.
};

std::size_t parse_epochs(const std::string& text) {
  if (text.empty() || text.size() > 9 || text[0] == '0' ||
      text.find_first_not_of("0123456789") != std::string::npos)
    throw std::runtime_error("the number of epochs is '" + text + "', which is not from 1 to 999999999");
  return std::stoul(text);
}

std::size_t hash_of(const std::vector<float>& weights) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(weights.data()), weights.size() * sizeof(float)});
}

}  // namespace

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // So that a kill takes no lines with it.
  Training training(argc > 1 ? argv[1] : example::kDefaultDataFolder, argc > 2 ? parse_epochs(argv[2]) : 3);

  std::atomic<bool> has_job_changed = false;
  const rollcall::Scope job;
  has_job_changed = rollcall::joined_late();
  rollcall::on_worker_lost([&](const rollcall::WorkerInfo&) { has_job_changed = true; });
  rollcall::on_worker_joined([&](const rollcall::WorkerInfo&) { has_job_changed = true; });

  const Model model = training.run();
  rollcall::serve(kFinishedModel, [model] { return Model(model); });
  rollcall::shutdown();

  // The last group may then have lacked some of the workers, so each speaks for itself.
  if (has_job_changed) std::printf("ended with weights %016zx\n", hash_of(model.weights));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
