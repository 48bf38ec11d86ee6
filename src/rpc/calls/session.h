#pragma once

#include <rollcall/detail/remote_class.h>
#include <rollcall/worker_info.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "membership/log.h"
#include "rpc/calls/call.h"
#include "rpc/calls/credit.h"
#include "rpc/calls/id_table.h"
#include "rpc/calls/incoming_call.h"

namespace rollcall::detail {

class Dispatcher;

/// The calls that arrive on one connection, whichever transport that is. It grants the caller credit as calls
/// leave the queue, holds calls back while replies pile up, and decides who answers each.
class Session : public std::enable_shared_from_this<Session> {
 public:
  /// A session that is not `paced` needs no credit. That is for a worker's calls to itself, whose arguments
  /// take this process's memory whether or not they have been sent.
  Session(Dispatcher& dispatcher, WorkerInfo caller, int incarnation, std::shared_ptr<ReplySink> sink,
          bool paced = true);

  /// receive() collects calls, and dispatch() passes them to the pool together. Only the thread that reads
  /// the connection may use these three.
  void receive(const CallHeader& header, Payload&& arguments);
  void cancel_received(std::uint64_t id);  ///< cancel(), for a call that may not have been dispatched yet.
  void dispatch();

  // The rest is safe for any thread.

  /// The caller no longer wants the result. Unless the handler is running, the call is answered at once.
  void cancel(std::uint64_t id);

  /// Cancels the calls and lets go of the connection.
  void close();

  /// Answers a call with a failure, unless it has started or been answered.
  void refuse(IncomingCall& call, Reply&& failure);

  /// Claims a waiting call for this thread to run. False if it has been answered. Also false if it `may_wait`
  /// and the unsent replies are over their window; it is then posted again when there is room.
  bool start(IncomingCall& call, bool may_wait);

  /// For a call whose handler has returned a pending future. False if the call has been cancelled meanwhile,
  /// and is now this thread's to answer.
  bool defer(IncomingCall& call);

  /// Whether this thread is the one to answer a call whose future is complete.
  bool claim_answer(IncomingCall& call);

  /// The first words of the arguments of a call that is waiting.
  std::optional<MethodHeader> peek_header(IncomingCall& call);

  /// If the replies are over their window, keeps the task that `make` returns, to post it when they no longer
  /// are. Tasks go in the order of their calls' ids.
  template <class Make>
  bool hold_back(std::uint64_t id, Make make) {
    const SpinMutexLock lock(mutex_);
    if (!must_hold_back()) return false;
    held_back_.emplace(id, make());
    return true;
  }
  void release_held_back();

  /// Counts a result that waits for its references to be handed over among the unsent replies. A negative
  /// number takes it out again.
  void add_delayed_replies(std::int64_t bytes);

  /// A stock client knows nothing of credit, so its calls are refused when one of these is false.
  bool has_credit(SizeClass size_class);
  bool has_room_for_replies();

  /// Gives back that much of the room that a call takes in the worker's queue.
  void dequeue(IncomingCall& call, std::uint64_t credit);

  /// Grants credit if other sessions have made room. Call it now and then.
  void renew_credit();

  /// A worker then closes the connection if it has had the reply to every call on it. Does nothing while a
  /// call or stream is open here.
  void ask_to_close_if_idle();
  bool is_closed();

  void answer(std::uint64_t id, Reply&& reply);

  /// As in ReplySink. False also if the session has closed.
  bool send_early(std::uint64_t key, Payload&& result);

  /// Ends a call without answering it.
  void forget(std::uint64_t id);

  /// Appends its oldest calls, and adds those that are queued to the counts, which go by the hash of the
  /// function.
  void list_open_calls(std::vector<CallInFlight>& oldest, std::map<std::uint64_t, std::uint64_t>& queued);

  const WorkerInfo& caller() const { return caller_; }
  ProcessId caller_process() const { return {caller_.rank, caller_incarnation_}; }
  Dispatcher& dispatcher() const { return *dispatcher_; }

 private:
  using Lock = std::unique_lock<SpinLock>;
  using Phase = IncomingCall::Phase;

  bool admit_received();
  bool must_hold_back() const ROLLCALL_REQUIRES(mutex_) {
    return sink_ && (has_many_delayed_replies_ || sink_->is_full());
  }
  void hold_back_call(IncomingCall& call) ROLLCALL_REQUIRES(mutex_);
  void note_left_pool_queue(IncomingCall& call) ROLLCALL_REQUIRES(mutex_) {
    if (!std::exchange(call.has_left_pool_queue, true)) --in_pool_queue_;
  }

  /// Grants the credit that is due. It releases the lock.
  void settle_accounts(bool even_if_not_due, Lock& lock) ROLLCALL_REQUIRES(mutex_);

  const std::shared_ptr<Dispatcher> dispatcher_;
  const WorkerInfo caller_;
  const int caller_incarnation_;
  const bool paced_;
  std::vector<std::shared_ptr<Task>> received_;

  SpinMutex mutex_;  // Only a lane writer's lock is taken under it.
  IdTable<IncomingCall*> open_calls_ ROLLCALL_GUARDED_BY(mutex_);
  std::shared_ptr<ReplySink> sink_ ROLLCALL_GUARDED_BY(mutex_);

  // By size class.
  std::array<CreditAccount, 2> accounts_ ROLLCALL_GUARDED_BY(mutex_){CreditAccount(8 << 20),
                                                                     CreditAccount(16 << 20)};

  // Calls that no thread has taken from the pool's queue yet. Their replies will follow soon.
  std::size_t in_pool_queue_ ROLLCALL_GUARDED_BY(mutex_) = 0;

  std::uint64_t delayed_reply_bytes_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  bool has_many_delayed_replies_ ROLLCALL_GUARDED_BY(mutex_) = false;
  std::multimap<std::uint64_t, std::shared_ptr<Task>> held_back_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
