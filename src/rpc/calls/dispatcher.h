#pragma once

#include <atomic>
#include <memory>
#include <typeinfo>
#include <unordered_map>
#include <vector>

#include "base/mutex.h"
#include "rpc/calls/credit.h"
#include "rpc/calls/handlers.h"
#include "rpc/calls/session.h"
#include "rpc/exec/pool.h"

namespace rollcall::detail {

/// What a worker's sessions share: its handlers, its pool, its queue's budget, and the calls whose results
/// are pending. Safe for any thread.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  /// It keeps the agent alive, for the contexts of its calls.
  Dispatcher(std::shared_ptr<AgentCore> agent, std::shared_ptr<Pool> pool, std::shared_ptr<Handlers> handlers,
             const CallLimits& limits);

  /// Gives a feature's state to the handlers that it has registered, which are plain functions. Call it
  /// before any call can arrive. The service must live until the pool has stopped.
  template <class Service>
  void add_service(Service& service) {
    services_.emplace_back(&typeid(Service), &service);
  }

  /// Throws not_initialized on any thread but the pool's, since the service may be gone by then.
  template <class Service>
  Service& service() const {
    return *static_cast<Service*>(find_service(typeid(Service)));
  }

  /// Closes the session at once if its caller is lost or the dispatcher has stopped.
  void add_session(const std::shared_ptr<Session>& session);

  /// How far the worker has come, which decides whose calls may start.
  enum class Stage {
    joining,      ///< Nobody's. Those of the job's workers wait.
    serving,      ///< Anybody's.
    draining,     ///< Only those of the job's workers, not of stock clients.
    withdrawing,  ///< In leave(): those that came earlier, this worker's own, and the library's.
    leaving,      ///< Nobody's.
  };
  void enter(Stage stage);
  void begin_serving();  ///< Ends the stage `joining`, unless another thread has.
  Stage stage() const { return stage_; }

  /// Keeps a call, to run it again when the stage `joining` ends. False if that has ended.
  bool hold_while_joining(std::shared_ptr<Task> call);

  /// Call it before a handler can run.
  void set_self(const WorkerInfo& self) { self_ = self; }
  const WorkerInfo& self() const { return self_; }

  /// Closes a lost worker's sessions. Futures that handlers returned to it no longer hold up shutdown().
  void forget_caller(const ProcessId& process);

  /// Closes every session. A deferred call is never answered now, but lives until its future is complete.
  void stop();

  // The calls whose handlers have returned pending futures.
  void add_deferred(const std::shared_ptr<IncomingCall>& call);
  void note_unwanted(const IncomingCall& call);
  void finish_deferred(IncomingCall& call);

  /// A result may depend on a call that leave() has refused, and so never come. These are for giving it up.
  void note_refusal() { has_refused_ = true; }
  bool has_refused() const { return has_refused_; }
  std::vector<std::shared_ptr<IncomingCall>> awaited_results();

  /// Lists the deferred calls that were cancelled or timed out, and that shutdown() still waits for:
  /// "3 of 'poll', 1 of 'next'", or "".
  std::string describe_unwanted();

  std::vector<std::shared_ptr<Session>> sessions();
  AgentCore& agent() const { return *agent_; }
  Pool& pool() const { return *pool_; }
  Handlers& handlers() const { return *handlers_; }
  const CallLimits& limits() const { return limits_; }
  QueueBudget& budget() { return budget_; }

 private:
  struct Deferred {
    std::shared_ptr<IncomingCall> call;
    bool holds_up_shutdown;
    bool is_wanted = true;
  };

  void* find_service(const std::type_info& type) const;

  /// It releases the lock.
  void change_stage(Stage stage, std::unique_lock<std::mutex>& lock) ROLLCALL_REQUIRES(mutex_);

  bool is_lost(const ProcessId& caller) const ROLLCALL_REQUIRES(mutex_);

  /// Adds the call to the worker's activity, or with -1 takes it away.
  void count(const Deferred& deferred, int change) ROLLCALL_REQUIRES(mutex_);

  const std::shared_ptr<AgentCore> agent_;
  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<Handlers> handlers_;
  const CallLimits limits_;
  QueueBudget budget_;
  std::vector<std::pair<const std::type_info*, void*>> services_;
  WorkerInfo self_;
  std::atomic<bool> has_refused_{false};
  std::atomic<Stage> stage_{Stage::joining};  // It changes under the lock.

  Mutex mutex_;  // The locks of the handlers and of the activity are taken under it.
  std::vector<std::weak_ptr<Session>> sessions_ ROLLCALL_GUARDED_BY(mutex_);
  std::unordered_map<const IncomingCall*, Deferred> deferred_ ROLLCALL_GUARDED_BY(mutex_);
  std::unordered_map<int, int> lost_callers_ ROLLCALL_GUARDED_BY(mutex_);  // By rank, the latest incarnation.
  std::vector<std::shared_ptr<Task>> early_calls_ ROLLCALL_GUARDED_BY(mutex_);
  bool stopped_ ROLLCALL_GUARDED_BY(mutex_) = false;
};

}  // namespace rollcall::detail
