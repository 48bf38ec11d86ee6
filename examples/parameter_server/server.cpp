#include "server.h"

#include <map>
#include <mutex>
#include <utility>

namespace example {
namespace {

using Weights = std::vector<float>;

// A share of the weights. Handlers run concurrently, so every method takes the lock.
class Shard {
 public:
  /// Updates are applied in groups of `quorum`: one from each trainer, or, asynchronously, one at a time.
  explicit Shard(std::size_t quorum) : quorum_(quorum) {}

  void assign(Snapshot snapshot) {
    const std::lock_guard lock(mutex_);
    state_ = std::move(snapshot);
  }

  Snapshot pull() {
    const std::lock_guard lock(mutex_);
    return state_;
  }

  // Returning a future lets a trainer wait for the others without holding one of the server's threads.
  rollcall::Future<Weights> push(int trainer, std::span<const float> update) {
    const std::lock_guard lock(mutex_);
    if (update.size() != state_.weights.size())
      throw std::invalid_argument("the update has the wrong length");
    rollcall::Promise<Weights> reply;
    waiting_.emplace(trainer, Waiting{update, reply});
    if (waiting_.size() == quorum_) apply_updates();
    return reply.future();
  }

 private:
  struct Waiting {
    std::span<const float> update;  // An argument's bytes stay valid until the call is answered.
    rollcall::Promise<Weights> reply;
  };

  void apply_updates() {
    for (const auto& [trainer, call] : waiting_) {
      for (std::size_t i = 0; i < call.update.size(); ++i) state_.weights[i] -= call.update[i];
    }
    for (auto& [trainer, call] : waiting_) call.reply.set_value(state_.weights);
    waiting_.clear();
  }

  const std::size_t quorum_;
  std::mutex mutex_;
  Snapshot state_;
  std::map<int, Waiting> waiting_;  // In the trainers' order, so that every run rounds in the same way.
};

}  // namespace

void run_server(const Settings& settings, Roles roles, int index) {
  Shard shard(settings.asynchronous ? 1 : roles.trainers);
  rollcall::serve(kAssign, [&](Snapshot snapshot) { shard.assign(std::move(snapshot)); });
  rollcall::serve(kPull, [&] { return shard.pull(); });
  rollcall::serve(kPush,
                  [&](int trainer, std::span<const float> update) { return shard.push(trainer, update); });

  // Declared after the shard: if anything below throws, the handlers stop before the shard is destroyed.
  const rollcall::Scope job({.name = Roles::server_name(index)});
  rollcall::barrier();  // The weights are assigned.
  rollcall::barrier();  // Training is over. If a trainer dies instead, this throws, naming it.
  rollcall::shutdown();
}

}  // namespace example
