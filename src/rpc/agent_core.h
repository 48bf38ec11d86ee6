#pragma once

#include <rollcall/agent.h>
#include <rollcall/detail/spin_lock.h>

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "rpc/calls/handlers.h"
#include "rpc/loss_callbacks.h"

namespace rollcall::detail {

class Runtime;

/// What an Agent is, across any number of stays in jobs. Safe for any thread.
class AgentCore {
 public:
  explicit AgentCore(Options options) : options_(std::move(options)) {}

  /// The agent of init_rpc(). It is never destroyed, so a process may exit while it runs.
  static AgentCore& default_agent();

  /// Joins with these options, or else with the constructor's. Returns the number of this stay.
  std::uint64_t join(const std::optional<Options>& options = {});
  void shutdown(ShutdownOptions options);

  /// Leaves without shutdown(), if it is in a job: in any, or only in the given stay.
  void abandon(std::optional<std::uint64_t> stay = {});

  /// Null outside a job.
  std::shared_ptr<Runtime> find_runtime() const;

  /// Throws not_initialized outside a job, saying that `what` needs one.
  std::shared_ptr<Runtime> runtime(std::string_view what) const;

  Stats stats() const;

  bool runs_this_thread() const { return Pool::current() != nullptr && Pool::current()->agent() == this; }
  Agent& handle() { return handle_; }
  Handlers& handlers() { return *handlers_; }
  LossCallbacks& callbacks() { return callbacks_; }

 private:
  enum class Phase { outside, joining, joined, leaving };

  void set_phase(Phase phase, std::shared_ptr<Runtime> runtime);
  void end_stay();

  const Options options_;
  Agent handle_{this};
  const std::shared_ptr<Handlers> handlers_ = std::make_shared<Handlers>();
  LossCallbacks callbacks_;

  mutable SpinLock mutex_;  // Guards the rest.
  Phase phase_ = Phase::outside;
  std::shared_ptr<Runtime> runtime_;
  std::uint64_t stays_ = 0;
  std::condition_variable_any phase_changed_;
};

}  // namespace rollcall::detail
