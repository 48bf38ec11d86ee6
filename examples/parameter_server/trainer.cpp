#include "trainer.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>

#include "checkpoint.h"
#include "client.h"
#include "common/batches.h"
#include "common/model.h"

namespace example {
namespace {

class Trainer {
 public:
  // Everything is read before joining, so that a bad file is the job's first and only error.
  Trainer(const Settings& settings, Roles roles, int index)
      : settings_(settings),
        roles_(roles),
        index_(index),
        servers_(roles.servers),
        training_set_(load_dataset(settings.data, Split::train)),
        test_set_(leads() ? load_dataset(settings.data, Split::test) : Dataset()),
        batches_(training_set_.size(), settings.batch_size),
        last_step_(settings.epochs * batches_.steps_per_epoch()) {}

  void run() {
    const Checkpoint saved = leads() ? starting_point() : Checkpoint();

    // A new server knows only the checkpoint's step, and would wait for updates that it will never get.
    rollcall::on_worker_joined([this](const rollcall::WorkerInfo& worker) {
      if (Roles::is_server(worker)) rollcall::rpc_async(worker, kReach, index_, steps_done_.load()).ignore();
    });
    const rollcall::Scope job({.name = Roles::trainer_name(index_)});
    if (leads()) servers_.assign(saved.step, saved.weights);

    Snapshot start = servers_.pull(index_);
    if (rollcall::joined_late() || (leads() && start.step > 0))
      std::printf("resuming at step %zu\n", static_cast<std::size_t>(start.step));
    const auto started = std::chrono::steady_clock::now();
    train(start.step, std::move(start.weights));
    const Weights weights = servers_.reach(index_, last_step_);  // Waits for the other trainers.
    if (leads()) finish(start.step, weights, std::chrono::steady_clock::now() - started);
    rollcall::shutdown();
  }

 private:
  bool leads() const { return index_ == 0; }

  Checkpoint starting_point() const {
    if (settings_.checkpoint.empty() || !std::filesystem::exists(settings_.checkpoint)) {
      return save(0, Weights(kWeights));  // Saving now shows at once whether it can be done.
    }
    Checkpoint saved = load_checkpoint(settings_.checkpoint);
    if (saved.batch_size != settings_.batch_size || saved.samples != training_set_.size() ||
        saved.weights.size() != kWeights || saved.step > last_step_) {
      throw std::runtime_error(settings_.checkpoint.string() + " is from another run: step " +
                               std::to_string(saved.step) + ", with batches of " +
                               std::to_string(saved.batch_size) + " out of " + std::to_string(saved.samples) +
                               " samples");
    }
    return saved;
  }

  Checkpoint save(std::size_t step, const Weights& weights) const {
    Checkpoint checkpoint{step, settings_.batch_size, training_set_.size(), weights};
    if (!settings_.checkpoint.empty()) save_checkpoint(settings_.checkpoint, checkpoint);
    return checkpoint;
  }

  void train(std::size_t first_step, Weights weights) {
    const bool may_crash = first_step == 0 && settings_.crash_worker == Roles::trainer_name(index_);
    steps_done_ = first_step;
    std::vector<float> update(kWeights);
    for (std::size_t step = first_step; step < last_step_; ++step) {
      if (may_crash && step == settings_.crash_at) std::raise(SIGKILL);

      const auto samples = share_of(batches_.at(step), index_, roles_.trainers);
      recent_loss_ += compute_gradient(weights, training_set_, samples, update);
      recent_samples_ += samples.size();

      // Scaled by the whole batch's size, so that the trainers' updates add up to one step of plain SGD.
      const double rate = settings_.learning_rate * static_cast<double>(last_step_ - step) / last_step_;
      for (float& value : update) value *= static_cast<float>(rate / settings_.batch_size);
      weights = servers_.push(index_, step, update);
      steps_done_ = step + 1;

      if (leads()) after_step(step + 1, weights);
    }
  }

  void after_step(std::size_t steps_done, const Weights& weights) {
    if (steps_done % settings_.checkpoint_every == 0) save(steps_done, weights);
    if (steps_done % 100 == 0 || steps_done == last_step_) {
      std::printf("epoch %zu/%zu  step %zu/%zu  loss %.3f\n",
                  (steps_done - 1) / batches_.steps_per_epoch() + 1, settings_.epochs, steps_done, last_step_,
                  recent_loss_ / recent_samples_);
      recent_loss_ = 0;
      recent_samples_ = 0;
    }
  }

  void finish(std::size_t first_step, const Weights& weights, rollcall::Duration elapsed) const {
    save(last_step_, weights);
    const auto samples = static_cast<double>((last_step_ - first_step) * settings_.batch_size);
    std::printf("test accuracy %.2f%%, %.0f samples/s\n", 100 * accuracy(weights, test_set_),
                samples / elapsed.count());
  }

  const Settings& settings_;
  const Roles roles_;
  const int index_;
  const Client servers_;
  const Dataset training_set_;
  const Dataset test_set_;
  Batches batches_;
  const std::size_t last_step_;
  std::atomic<std::uint64_t> steps_done_ = 0;  // The callback reads it on another thread.
  double recent_loss_ = 0;
  std::size_t recent_samples_ = 0;
};

}  // namespace

void run_trainer(const Settings& settings, Roles roles, int index) { Trainer(settings, roles, index).run(); }

}  // namespace example
