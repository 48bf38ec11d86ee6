#pragma once

#include <rollcall/agent.h>
#include <rollcall/detail/spin_lock.h>

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "base/fork.h"
#include "rpc/agent/loss_callbacks.h"
#include "rpc/calls/handlers.h"

namespace rollcall::detail {

class Runtime;

/// What an Agent is, across any number of stays in jobs. In a child of fork() it starts afresh, outside any
/// job. Safe for any thread.
class AgentCore : public std::enable_shared_from_this<AgentCore> {
 public:
  explicit AgentCore(Options options) : options_(std::move(options)) {}

  /// The agent of init_rpc(). It is never destroyed, so a process may exit while it runs.
  static AgentCore& default_agent();

  /// Joins with these options, or else with the constructor's. Returns the number of this stay.
  std::uint64_t join(const std::optional<Options>& options = {});
  void shutdown(ShutdownOptions options);

  /// Leaves without shutdown(), if it is in a job: in any, or only in the given stay.
  void abandon(std::optional<std::uint64_t> stay = {});

  /// For ~Agent: leaves, and lets go of all that the user gave it. A call's context may keep the rest alive.
  void retire();

  /// Null outside a job.
  std::shared_ptr<Runtime> find_runtime() const;

  /// Throws not_initialized outside a job, saying that `what` needs one.
  std::shared_ptr<Runtime> runtime(std::string_view what) const;

  Stats stats() const;

  bool runs_this_thread() const { return Pool::current() != nullptr && Pool::current()->agent() == this; }
  Agent& handle() { return handle_; }
  Handlers& handlers() { return *own_.get().handlers; }
  LossCallbacks& callbacks() { return *own_.get().callbacks; }

 private:
  enum class Phase { outside, joining, joined, leaving };

  struct OfProcess {
    /// What was served and subscribed before the fork still holds, unless it belonged to the parent's job.
    explicit OfProcess(const OfProcess* parents);

    std::shared_ptr<Handlers> handlers = std::make_shared<Handlers>();
    std::shared_ptr<LossCallbacks> callbacks = std::make_shared<LossCallbacks>();
    bool parent_was_in_job = false;

    SpinLock mutex;  // Guards the rest.
    Phase phase = Phase::outside;
    std::shared_ptr<Runtime> runtime;
    std::uint64_t stays = 0;
    std::condition_variable_any phase_changed;
  };

  void set_phase(Phase phase, std::shared_ptr<Runtime> runtime);
  void end_stay();

  std::optional<Options> options_;  // Constant until retire() empties it.
  Agent handle_{this};
  PerProcess<OfProcess> own_;
};

}  // namespace rollcall::detail
