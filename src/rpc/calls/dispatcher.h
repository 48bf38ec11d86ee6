#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <typeinfo>
#include "rpc/calls/credit.h"
#include "rpc/calls/handlers.h"
#include "rpc/calls/session.h"
#include "rpc/exec/pool.h"

namespace rollcall::detail {

/// Where every transport's calls end up. Safe for any thread.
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

  /// Whose calls may start, in turn: nobody's, anybody's, only the job's own, and nobody's again.
  enum class Stage { joining, serving, draining, leaving };
  void enter(Stage stage) { stage_ = stage; }
  Stage stage() const { return stage_; }

  /// Closes a lost worker's sessions. Futures that handlers returned to it no longer hold up shutdown().
  void forget_caller(int rank);

  /// Closes every session. A deferred call is never answered now, but lives until its future is complete.
  void stop();

  // The calls whose handlers have returned pending futures.
  void add_deferred(const std::shared_ptr<IncomingCall>& call);
  void note_unwanted(const IncomingCall& call);
  void finish_deferred(IncomingCall& call);

  /// Of those that nobody wants, the ones that shutdown() waits for: "3 of 'poll', 1 of 'next'", or "".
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

  /// Adds it to the worker's activity, or with -1 takes it away. It needs the lock.
  void count(const Deferred& deferred, int change);

  const std::shared_ptr<AgentCore> agent_;
  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<Handlers> handlers_;
  const CallLimits limits_;
  QueueBudget budget_;
  std::vector<std::pair<const std::type_info*, void*>> services_;
  std::atomic<Stage> stage_{Stage::joining};

  std::mutex mutex_;  // Guards the rest. The locks of the handlers and of the activity are taken under it.
  std::vector<std::weak_ptr<Session>> sessions_;
  std::unordered_map<const IncomingCall*, Deferred> deferred_;
  std::vector<int> lost_callers_;
  bool stopped_ = false;
};

}  // namespace rollcall::detail
