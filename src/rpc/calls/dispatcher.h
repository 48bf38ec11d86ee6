#pragma once

#include <rollcall/worker_info.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "rpc/calls/call.h"
#include "rpc/calls/handlers.h"
#include "rpc/calls/id_table.h"
#include "rpc/calls/incoming_call.h"
#include "rpc/threads/pool.h"

namespace rollcall::detail {

class Dispatcher;

/// The calls that arrive on one connection, whichever transport that is.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Dispatcher& dispatcher, WorkerInfo caller, std::shared_ptr<ReplySink> sink);

  /// Takes a call in, and dispatch() passes all those taken in to the pool. One thread at a time for these.
  void receive(const CallHeader& header, Payload&& arguments);
  void cancel_received(std::uint64_t id);  ///< cancel(), for a call that may not have been dispatched yet.
  void dispatch();

  // The rest is safe for any thread.

  void cancel(std::uint64_t id);
  void cancel_all();

  /// Cancels the calls and lets go of the connection.
  void close();

  void note_start() { unstarted_.fetch_sub(1, std::memory_order_relaxed); }
  void answer(std::uint64_t id, Reply&& reply);

  /// Ends a call without answering it. Returns where an answer would go, which is null once closed.
  std::shared_ptr<ReplySink> forget(std::uint64_t id);

  /// Appends its oldest calls.
  void list_oldest(std::vector<CallInFlight>& oldest);

  const WorkerInfo& caller() const { return caller_; }
  Dispatcher& dispatcher() const { return dispatcher_; }

 private:
  Dispatcher& dispatcher_;
  const WorkerInfo caller_;
  std::vector<std::shared_ptr<Task>> received_;
  std::atomic<std::size_t> unstarted_{0};

  SpinLock mutex_;  // Guards the rest. No other lock is taken under it.
  IdTable<IncomingCall*> open_calls_;
  std::shared_ptr<ReplySink> sink_;
};

/// Where every transport's calls end up. Safe for any thread.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  Dispatcher(std::shared_ptr<Pool> pool, std::shared_ptr<Handlers> handlers, std::uint64_t max_call_bytes);

  /// Closes the session at once if its caller is lost or the dispatcher has stopped.
  void add_session(const std::shared_ptr<Session>& session);

  /// Whose calls may start, in turn: nobody's, anybody's, only the job's own, and nobody's again.
  enum class Stage { joining, serving, draining, leaving };
  void enter(Stage stage);
  Stage stage() const { return stage_; }

  /// Closes a lost worker's sessions. Futures that handlers returned to it no longer hold up shutdown().
  void forget_caller(int rank);

  /// Closes every session and ends the deferred calls.
  void stop();

  void add_deferred(const std::shared_ptr<IncomingCall>& call);
  void finish_deferred(IncomingCall& call);

  std::vector<std::shared_ptr<Session>> sessions();
  Pool& pool() const { return *pool_; }
  Handlers& handlers() const { return *handlers_; }
  std::uint64_t max_call_bytes() const { return max_call_bytes_; }

 private:
  struct Deferred {
    std::shared_ptr<IncomingCall> call;
    bool counts_as_activity;
  };

  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<Handlers> handlers_;
  const std::uint64_t max_call_bytes_;
  std::atomic<Stage> stage_{Stage::joining};

  std::mutex mutex_;  // Guards the rest.
  std::vector<std::weak_ptr<Session>> sessions_;
  std::unordered_map<const IncomingCall*, Deferred> deferred_;
  std::vector<int> lost_callers_;
  bool stopped_ = false;
};

}  // namespace rollcall::detail
