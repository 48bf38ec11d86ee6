#include "server.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <map>
#include <mutex>
#include <utility>

#include "checkpoint.h"
#include "common/batches.h"
#include "common/model.h"

namespace example {
namespace {

// A share of the weights, and how far each trainer has come. Handlers run concurrently, so every method takes
// the lock.
class Shard {
 public:
  Shard(int trainers, bool asynchronous) : asynchronous_(asynchronous), steps_done_(trainers) {}

  void assign(Snapshot snapshot) {
    const std::lock_guard lock(mutex_);
    if (!assigned_.set_value()) return;
    weights_ = std::move(snapshot.weights);
    std::ranges::fill(steps_done_, snapshot.step);
    is_resumed_ = snapshot.step > 0;
  }

  bool is_resumed() {
    const auto lock = lock_when_assigned();
    return is_resumed_;
  }

  Snapshot pull(int trainer) {
    const auto lock = lock_when_assigned();
    return {asynchronous_ ? steps_done_.at(trainer) : std::ranges::min(steps_done_), weights_};
  }

  // Returning a future lets a trainer wait for the others without holding one of the server's threads.
  rollcall::Future<Weights> push(int trainer, std::uint64_t step, std::span<const float> update) {
    const auto lock = lock_when_assigned();
    if (update.size() != weights_.size()) throw std::invalid_argument("the update has the wrong length");
    if (step < steps_done_.at(trainer)) update = {};  // A replacement repeats its predecessor's last step.
    return advance(trainer, step + 1, asynchronous_ ? 0 : step + 1, update);
  }

  rollcall::Future<Weights> reach(int trainer, std::uint64_t steps) {
    const auto lock = lock_when_assigned();
    return advance(trainer, steps, steps, {});
  }

  /// Fails every call, from those that wait on.
  void fail(const std::exception_ptr& failure) {
    const std::lock_guard lock(mutex_);
    failure_ = failure;
    assigned_.set_exception(failure);
    for (auto& [turn, call] : waiting_) call.reply.set_exception(failure);
    waiting_.clear();
  }

 private:
  struct Waiting {
    std::span<const float> update;  // An argument's bytes stay valid until the call is answered.
    rollcall::Promise<Weights> reply;
  };

  std::unique_lock<std::mutex> lock_when_assigned() {
    assigned_.future().wait();
    std::unique_lock lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    return lock;
  }

  // Notes that a trainer has done `steps`. Its update is applied, and its call answered, once all trainers
  // have done `awaited_steps`.
  rollcall::Future<Weights> advance(int trainer, std::uint64_t steps, std::uint64_t awaited_steps,
                                    std::span<const float> update) {
    steps_done_.at(trainer) = std::max(steps_done_.at(trainer), steps);
    const rollcall::Promise<Weights> reply;
    waiting_.emplace(std::pair(awaited_steps, trainer), Waiting{update, reply});

    std::vector<Waiting> due;
    while (!waiting_.empty() && waiting_.begin()->first.first <= std::ranges::min(steps_done_)) {
      due.push_back(waiting_.extract(waiting_.begin()).mapped());
    }
    for (const Waiting& call : due) {
      for (std::size_t i = 0; i < call.update.size(); ++i) weights_[i] -= call.update[i];
    }
    for (const Waiting& call : due) call.reply.set_value(weights_);
    return reply.future();
  }

  const bool asynchronous_;
  const rollcall::Promise<void> assigned_;
  std::mutex mutex_;  // Guards all below.
  Weights weights_;
  std::vector<std::uint64_t> steps_done_;  // By trainer.
  bool is_resumed_ = false;
  std::exception_ptr failure_;

  // By the step that they wait for, and then in the trainers' order, so that every run rounds in the same
  // way.
  std::multimap<std::pair<std::uint64_t, int>, Waiting> waiting_;
};

// What a replacement starts from. Its share loses the updates since the checkpoint; the other shares keep
// them.
Snapshot restore(const Settings& settings, Roles roles, int index) {
  Checkpoint saved{.weights = Weights(kWeights)};
  if (std::filesystem::exists(settings.checkpoint)) {
    saved = load_checkpoint(settings.checkpoint);
    if (saved.weights.size() != kWeights)
      throw std::runtime_error(settings.checkpoint.string() + " is from another model");
    std::printf("restored its share from step %zu\n", static_cast<std::size_t>(saved.step));
  } else {
    std::printf("found no checkpoint, so its share starts again from zero\n");
  }
  const auto share = share_of(std::span(saved.weights), index, roles.servers);
  return {saved.step, {share.begin(), share.end()}};
}

}  // namespace

void run_server(const Settings& settings, Roles roles, int index) {
  const std::string name = Roles::server_name(index);
  Shard shard(roles.trainers, settings.asynchronous);
  rollcall::serve(kAssign, [&](Snapshot snapshot) { shard.assign(std::move(snapshot)); });
  rollcall::serve(kPull, [&](int trainer) { return shard.pull(trainer); });
  rollcall::serve(kReach, [&](int trainer, std::uint64_t steps) { return shard.reach(trainer, steps); });
  rollcall::serve(kPush, [&](int trainer, std::uint64_t step, std::span<const float> update) {
    if (step == settings.crash_at && name == settings.crash_worker && !shard.is_resumed() &&
        !rollcall::joined_late()) {
      std::raise(SIGKILL);
    }
    return shard.push(trainer, step, update);
  });

  // The other trainers must not wait for ever for one that does not come back.
  rollcall::on_worker_lost([&](const rollcall::WorkerInfo& worker) {
    try {
      if (Roles::is_trainer(worker))
        rollcall::wait_for_worker(rollcall::to(worker).timeout(kReplacementTimeout));
    } catch (const rollcall::Error&) {
      shard.fail(std::current_exception());
    }
  });

  // Declared after the shard: if anything below throws, the handlers stop before the shard is destroyed.
  const rollcall::Scope job({.name = name});
  if (rollcall::joined_late()) shard.assign(restore(settings, roles, index));
  rollcall::shutdown();  // Serves until every trainer is done.
}

}  // namespace example
