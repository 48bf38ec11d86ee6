#pragma once

#include <rollcall/agent.h>

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/fork.h"
#include "base/mutex.h"
#include "rpc/agent/worker_callbacks.h"
#include "rpc/calls/handlers.h"

namespace rollcall::detail {

class Runtime;

/// The implementation of an Agent. It may join one job after another, and has a Runtime for each. In a child
/// of fork() it starts afresh, outside any job. Safe for any thread.
class AgentCore : public std::enable_shared_from_this<AgentCore> {
 public:
  explicit AgentCore(Options options) : options_(std::move(options)) {}

  /// The agent of init_rpc(). It is never destroyed, so a process may exit while it runs.
  static AgentCore& default_agent();

  /// Joins with these options, or else with the constructor's. Returns how many times it has tried to join.
  std::uint64_t join(const std::optional<Options>& options = {});
  void shutdown(ShutdownOptions options);
  void leave();

  /// Leaves without shutdown(), if it is in a job. Given what join() returned, it leaves only that job.
  void abandon(std::optional<std::uint64_t> join_number = {});

  /// For ~Agent: leaves, and lets go of all that the user gave it. A call's context may keep the rest alive.
  void release();

  /// Null outside a job.
  std::shared_ptr<Runtime> find_runtime() const;

  /// Throws not_initialized outside a job, saying that `what` needs one.
  std::shared_ptr<Runtime> runtime(std::string_view what) const;

  Stats stats() const;

  bool runs_this_thread() const { return Pool::current() != nullptr && Pool::current()->agent() == this; }
  Agent& handle() { return handle_; }
  Handlers& handlers() { return *own_.get().handlers; }
  WorkerCallbacks& callbacks() { return *own_.get().callbacks; }

 private:
  enum class Phase { outside, joining, joined, leaving };

  struct ProcessState {
    /// What was served and subscribed before the fork still holds, unless it belonged to the parent's job.
    explicit ProcessState(const ProcessState* parents);

    std::shared_ptr<Handlers> handlers = std::make_shared<Handlers>();
    std::shared_ptr<WorkerCallbacks> callbacks = std::make_shared<WorkerCallbacks>();
    bool parent_was_in_job = false;

    SpinMutex mutex;
    Phase phase ROLLCALL_GUARDED_BY(mutex) = Phase::outside;
    std::shared_ptr<Runtime> runtime ROLLCALL_GUARDED_BY(mutex);
    std::uint64_t joins ROLLCALL_GUARDED_BY(mutex) = 0;
    std::condition_variable_any phase_changed;
  };

  void set_phase(Phase phase, std::shared_ptr<Runtime> runtime);
  std::shared_ptr<Runtime> begin_leaving(const char* function, bool job_goes_on);
  void finish_leaving();

  std::optional<Options> options_;  // Constant until release() empties it.
  Agent handle_{this};
  PerProcess<ProcessState> own_;
};

}  // namespace rollcall::detail
