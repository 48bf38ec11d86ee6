#include "trainer.h"

#include <chrono>
#include <csignal>
#include <cstdio>

#include "checkpoint.h"
#include "common/batches.h"
#include "common/model.h"

namespace example {
namespace {

// Each of these three treats the servers as one array of weights.

void assign(int servers, std::size_t first_step, std::span<const float> weights) {
  for (int server = 0; server < servers; ++server) {
    const auto share = share_of(weights, server, servers);
    rollcall::rpc_sync(Roles::server_name(server), kAssign,
                       Snapshot{first_step, {share.begin(), share.end()}});
  }
}

Snapshot pull(int servers) {
  Snapshot whole;
  for (int server = 0; server < servers; ++server) {
    const Snapshot share = rollcall::rpc_sync(Roles::server_name(server), kPull);
    whole.first_step = share.first_step;
    whole.weights.insert(whole.weights.end(), share.weights.begin(), share.weights.end());
  }
  return whole;
}

std::vector<float> push(int servers, int trainer, std::span<const float> update) {
  // All the calls start before any is waited for, so the servers work at the same time.
  std::vector<rollcall::Future<std::vector<float>>> replies;
  replies.reserve(servers);
  for (int server = 0; server < servers; ++server) {
    replies.push_back(
        rollcall::rpc_async(Roles::server_name(server), kPush, trainer, share_of(update, server, servers)));
  }
  std::vector<float> weights;
  for (const auto& share : rollcall::wait_all(replies))
    weights.insert(weights.end(), share.begin(), share.end());
  return weights;
}

class Trainer {
 public:
  // Everything is read before joining, so that a bad file is the job's first and only error.
  Trainer(const Settings& settings, Roles roles, int index)
      : settings_(settings),
        roles_(roles),
        index_(index),
        training_set_(load_dataset(settings.data, Split::train)),
        test_set_(leads() ? load_dataset(settings.data, Split::test) : Dataset()),
        batches_(training_set_.size(), settings.batch_size),
        last_step_(settings.epochs * batches_.steps_per_epoch()) {}

  void run() {
    const Checkpoint start = leads() ? starting_point() : Checkpoint();
    const rollcall::Scope job({.name = Roles::trainer_name(index_)});
    if (leads()) assign(roles_.servers, start.step, start.weights);

    rollcall::barrier();  // The weights are assigned.
    const auto started = std::chrono::steady_clock::now();
    train(pull(roles_.servers));
    rollcall::barrier();  // Training is over.
    if (leads()) finish(start.step, std::chrono::steady_clock::now() - started);
    rollcall::shutdown();
  }

 private:
  bool leads() const { return index_ == 0; }

  Checkpoint starting_point() const {
    if (settings_.checkpoint.empty() || !std::filesystem::exists(settings_.checkpoint)) {
      return save(0, std::vector<float>(kWeights));  // Saving now shows at once whether it can be done.
    }
    Checkpoint saved = load_checkpoint(settings_.checkpoint);
    if (saved.batch_size != settings_.batch_size || saved.samples != training_set_.size() ||
        saved.weights.size() != kWeights || saved.step > last_step_) {
      throw std::runtime_error(settings_.checkpoint.string() + " is from another run: step " +
                               std::to_string(saved.step) + ", with batches of " +
                               std::to_string(saved.batch_size) + " out of " + std::to_string(saved.samples) +
                               " samples");
    }
    std::printf("resuming at step %zu\n", static_cast<std::size_t>(saved.step));
    return saved;
  }

  Checkpoint save(std::size_t step, const std::vector<float>& weights) const {
    Checkpoint checkpoint{step, settings_.batch_size, training_set_.size(), weights};
    if (!settings_.checkpoint.empty()) save_checkpoint(settings_.checkpoint, checkpoint);
    return checkpoint;
  }

  void train(Snapshot start) {
    std::vector<float> weights = std::move(start.weights);
    std::vector<float> update(kWeights);
    for (std::size_t step = start.first_step; step < last_step_; ++step) {
      if (leads() && step == settings_.crash_at && start.first_step == 0) std::raise(SIGKILL);

      const auto samples = share_of(batches_.at(step), index_, roles_.trainers);
      recent_loss_ += compute_gradient(weights, training_set_, samples, update);
      recent_samples_ += samples.size();

      // Scaled by the whole batch's size, so that the trainers' updates add up to one step of plain SGD.
      const double rate = settings_.learning_rate * static_cast<double>(last_step_ - step) / last_step_;
      for (float& value : update) value *= static_cast<float>(rate / settings_.batch_size);
      weights = push(roles_.servers, index_, update);

      if (leads()) after_step(step + 1, weights);
    }
  }

  void after_step(std::size_t steps_done, const std::vector<float>& weights) {
    if (steps_done % settings_.checkpoint_every == 0) save(steps_done, weights);
    if (steps_done % 100 == 0 || steps_done == last_step_) {
      std::printf("epoch %zu/%zu  step %zu/%zu  loss %.3f\n",
                  (steps_done - 1) / batches_.steps_per_epoch() + 1, settings_.epochs, steps_done, last_step_,
                  recent_loss_ / recent_samples_);
      recent_loss_ = 0;
      recent_samples_ = 0;
    }
  }

  void finish(std::size_t first_step, rollcall::Duration elapsed) const {
    const std::vector<float> weights = pull(roles_.servers).weights;
    save(last_step_, weights);
    const auto samples = static_cast<double>((last_step_ - first_step) * settings_.batch_size);
    std::printf("test accuracy %.2f%%, %.0f samples/s\n", 100 * accuracy(weights, test_set_),
                samples / elapsed.count());
  }

  const Settings& settings_;
  const Roles roles_;
  const int index_;
  const Dataset training_set_;
  const Dataset test_set_;
  Batches batches_;
  const std::size_t last_step_;
  double recent_loss_ = 0;
  std::size_t recent_samples_ = 0;
};

}  // namespace

void run_trainer(const Settings& settings, Roles roles, int index) { Trainer(settings, roles, index).run(); }

}  // namespace example
