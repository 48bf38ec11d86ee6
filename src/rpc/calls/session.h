#pragma once

#include <rollcall/detail/remote_class.h>
#include <rollcall/worker_info.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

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
  /// A worker's calls to itself are not `paced`: they lie in this process whether or not they have been sent.
  Session(Dispatcher& dispatcher, WorkerInfo caller, std::shared_ptr<ReplySink> sink, bool paced = true);

  /// Takes a call in, and dispatch() passes all those taken in to the pool. One thread at a time for these.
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

  /// Makes a call that is waiting the thread's own. False if it has been answered, or if it `may_wait` and
  /// the replies are over their window: it is then posted again later.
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
    const Lock lock(mutex_);
    if (!must_hold_back()) return false;
    held_back_.emplace(id, make());
    return true;
  }
  void release_held_back();

  /// Counts results that are not ready for the sink yet among the unsent replies, or with a negative number
  /// ceases to.
  void add_delayed_replies(std::int64_t bytes);

  /// For a client that is no worker, which is refused where a worker would wait.
  bool has_credit(SizeClass size_class);
  bool has_room_for_replies();

  /// Frees that much of what a call takes of the queue.
  void dequeue(IncomingCall& call, std::uint64_t credit);

  /// Call now and then: other sessions may have made room.
  void renew_credit();

  void ask_to_close_if_idle();

  void answer(std::uint64_t id, Reply&& reply);

  /// Ends a call without answering it.
  void forget(std::uint64_t id);

  /// Appends its oldest calls.
  void list_oldest(std::vector<CallInFlight>& oldest);

  const WorkerInfo& caller() const { return caller_; }
  Dispatcher& dispatcher() const { return *dispatcher_; }

 private:
  using Lock = std::unique_lock<SpinLock>;
  using Phase = IncomingCall::Phase;

  // These need the lock.
  bool must_hold_back() const { return sink_ && (has_many_delayed_replies_ || sink_->is_full()); }
  void hold_back_call(IncomingCall& call);
  void note_first_look(IncomingCall& call) {
    if (!std::exchange(call.was_looked_at, true)) --in_pool_queue_;
  }

  // These need the lock, and may release it.
  void give_up(IncomingCall& call, Lock& lock);
  void settle_accounts(bool even_if_not_due, Lock& lock);

  const std::shared_ptr<Dispatcher> dispatcher_;
  const WorkerInfo caller_;
  const bool paced_;
  std::vector<std::shared_ptr<Task>> received_;

  SpinLock
      mutex_;  // Guards the rest, and the calls' bookkeeping. Only a lane writer's lock is taken under it.
  IdTable<IncomingCall*> open_calls_;
  std::shared_ptr<ReplySink> sink_;
  std::array<CreditAccount, 2> accounts_{CreditAccount(8 << 20), CreditAccount(16 << 20)};  // By size class.
  std::size_t in_pool_queue_ = 0;  // Calls that no thread has looked at yet, whose replies will follow soon.
  std::uint64_t delayed_reply_bytes_ = 0;
  bool has_many_delayed_replies_ = false;
  std::multimap<std::uint64_t, std::shared_ptr<Task>> held_back_;
};

}  // namespace rollcall::detail
