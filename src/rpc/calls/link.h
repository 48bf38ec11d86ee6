#pragma once

#include <rollcall/stats.h>
#include <rollcall/worker_info.h>

#include <array>
#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <optional>

#include "base/mutex.h"
#include "membership/log.h"
#include "rpc/calls/call.h"
#include "rpc/calls/id_table.h"
#include "rpc/calls/outgoing_call.h"
#include "rpc/exec/pool.h"
#include "rpc/exec/trace_format.h"

namespace rollcall::detail {

/// The process that a call is for: the link to its rank, and which holder of that rank it is.
struct Callee {
  /// Stands for whichever process holds the rank when the call starts.
  static constexpr int kCurrent = -1;

  Link& link;
  int incarnation = kCurrent;
};

/// Makes a link's connections. Both members return at once, and leave the link alone once that incarnation is
/// lost.
class Connector {
 public:
  /// Ends in Link::connected() or Link::reset(), or in the worker being lost.
  virtual void connect(Callee callee) = 0;

  /// Finds out whether the worker behind a broken connection is alive. Ends in Link::reset(), or in its loss.
  virtual void diagnose(Callee callee, const Error& cause) = 0;

 protected:
  ~Connector() = default;
};

/// The calls to one rank. It connects on first use and again after a break, never sends a call twice, and
/// keeps each call's place in the window until the callee has answered it, even if its future has failed by
/// then. It is closed when the worker is lost, and opened again for a successor, so no thread has to find out
/// that it is out of date.
///
/// Two limits can hold a call up. The *window* bounds the unanswered calls, and the calling thread waits for
/// room in it. *Credit* from the callee bounds what is queued there; a call that lacks it waits in the link,
/// while the calling thread goes on. Safe for any thread.
class Link : public std::enable_shared_from_this<Link> {
 public:
  /// The connector is not used while the link is closed.
  Link(std::string name, ProcessId process, bool is_to_self, bool is_elastic, std::shared_ptr<Pool> pool,
       Connector& connector, CallLimits limits, std::shared_ptr<CallTimes> times);

  /// Starts a call; with `wait`, also waits for it. Failures go to the state that is returned. A call that is
  /// not refused at once takes over the unit, and ends it when it has been answered. `incarnation` is as in
  /// Callee.
  std::shared_ptr<FutureState> call(int incarnation, const FunctionName& name, const Signature& signature,
                                    Payload&& arguments, TimePoint deadline, bool wait, Activity::Unit& unit);

  /// Keeps references for the result of a call, until the reply arrives. Does nothing if the call has ended.
  void attach_to_result(std::uint64_t id, const std::shared_ptr<PayloadReferences>& references);

  /// Reads the connection on this thread, for about a millisecond at most, until the callee has sent the
  /// result with that key unasked. Returns nothing if it has not; the result must then be asked for with a
  /// call.
  std::optional<Payload> await_early(std::uint64_t key);

  /// The same without waiting.
  std::optional<Payload> take_early(std::uint64_t key);

  const std::string& name() const { return name_; }
  int rank() const { return rank_; }
  bool is_to_self() const { return is_to_self_; }
  const std::shared_ptr<Pool>& pool() const { return pool_; }
  const CallLimits& limits() const { return limits_; }
  bool has_calls();
  bool is_connected() { return current_transport() != nullptr; }
  std::string transport_name();

  /// False if calls to that process fail as worker_lost. That may be so before any view shows it, if the
  /// process has answered that it is leaving.
  bool reaches(int incarnation);

  /// Also appends its oldest calls to `oldest`.
  PeerStats stats(std::vector<CallInFlight>& oldest);

  /// Whether a handler, continuation or coroutine has been waiting for one of its calls since that time.
  bool has_handler_blocked_since(TimePoint time);

  /// Call about once a second, with what the callee has last said of its handlers. If they are blocked, and
  /// the window is full and has not moved, they may be waiting for this worker's handlers. Those of this
  /// worker's handlers that wait for room then get `overloaded`, which breaks the cycle.
  void look_for_cycle(bool callee_has_blocked_handlers);

  /// Closes the connection, unless a call or stream needs it. True if there is none afterwards. A callee that
  /// has asked for this has no stream on it, whatever this side thinks.
  bool close_if_idle(bool callee_has_asked);

  // For transports and the connector.
  void connected(const std::shared_ptr<Transport>& transport);
  void on_reply(std::uint64_t id, Reply&& reply);      ///< Ends a call with its reply.
  void on_result(std::uint64_t id, Payload&& result);  ///< The same for a result, with one move less.
  void on_early(std::uint64_t key, Payload&& result);
  void add_credit(const Transport& transport, SizeClass size_class, std::uint64_t bytes);

  /// Drops the connection. The calls wait until Connector::diagnose() has found out whether the worker lives.
  void on_broken(const Transport& transport, const Error& cause);

  /// Drops the connection and fails the calls that were sent on it. Those that were not sent yet try a new
  /// one if `retry_unsent`, and otherwise fail too.
  void reset(const Error& cause, bool retry_unsent);

  /// Fails every call, now and until reopen().
  void close(const Error& cause);

  /// From now on, calls go to this successor of the process for which the link was closed.
  void reopen(int incarnation);

 private:
  friend class OutgoingCall;
  using Lock = std::unique_lock<SpinLock>;
  using Call = std::shared_ptr<OutgoingCall>;
  using EarlyResult = std::pair<std::uint64_t, Payload>;  // With its key.
  using Arguments = std::map<std::uint64_t, Payload>;     // By the id of their call.

  /// A thread that waits for room in the window.
  struct Waiter {
    std::condition_variable_any woken;
  };

  /// The calls of one size class.
  struct Flow {
    std::uint64_t window_used = 0;
    std::list<Waiter> waiters;  // In the order in which they came.
    std::int64_t credit = 0;    // What the callee still takes on this connection.
    Arguments unsent;           // The arguments of calls that wait for a connection or for credit.

    // For look_for_cycle().
    bool has_moved = false;  // Whether an answer or credit has come since the last check.
    TimePoint still_since = kNever;
    bool may_be_cycle = false;
  };

  void start(const Call& call, int incarnation, Payload&& arguments, bool wait, Activity::Unit& unit);
  void start_timing(OutgoingCall& call) ROLLCALL_REQUIRES(mutex_);

  /// For the thread that has claimed a call that is timed, before it publishes the outcome.
  void end_timing(const OutgoingCall& call, TraceEvent::Edge edge) const;
  void trace(const OutgoingCall& call, TraceEvent::Edge edge) const;

  bool may_hold_up_callee() const;
  std::optional<Error> await_room(const OutgoingCall& call, int incarnation, BlockingWait& wait, Lock& lock)
      ROLLCALL_REQUIRES(mutex_);
  void abort(OutgoingCall& call, ErrorCode code, std::string_view reason, bool only_if_unsent = false);
  Call take_answered(std::uint64_t id, bool took_no_credit);
  void request_polling(OutgoingCall& call);
  CallInFlight::Stage stage_of(const OutgoingCall& call);
  std::shared_ptr<Transport> current_transport();
  Awaited describe_wait(const OutgoingCall& call, bool is_for_room, bool blocks_handler) const;

  /// It releases the lock.
  void fail_calls(const Error& cause, bool keep_unsent, Lock& lock) ROLLCALL_REQUIRES(mutex_);

  void fail(OutgoingCall& call, ErrorCode code, std::string_view reason, const Error* cause = nullptr) const;

  /// The last step of every call, after its future has been completed.
  void retire(OutgoingCall& call);

  bool refuses(const OutgoingCall& call, int incarnation) const ROLLCALL_REQUIRES(mutex_) {
    return closed_ || incarnation != incarnation_ || (farewell_ && !call.is_credit_free);
  }
  Error explain_refusal(int incarnation) const ROLLCALL_REQUIRES(mutex_);
  void note_farewell(std::uint64_t id, const Error& farewell);
  void wake_waiters() ROLLCALL_REQUIRES(mutex_);

  bool is_unsent(const OutgoingCall& call) const ROLLCALL_REQUIRES(mutex_) {
    return flows_[call.size_class()].unsent.contains(call.header.id);
  }
  bool has_unsent() const ROLLCALL_REQUIRES(mutex_) {
    return !flows_[kSmallCalls].unsent.empty() || !flows_[kLargeCalls].unsent.empty();
  }
  CallInFlight::Stage find_stage(const OutgoingCall& call) const ROLLCALL_REQUIRES(mutex_);
  void add_unsent(const Call& call, Payload&& arguments) ROLLCALL_REQUIRES(mutex_);
  void send(OutgoingCall& call, Payload&& arguments) ROLLCALL_REQUIRES(mutex_);

  /// Sends the waiting calls that there is credit for. A transport that has closed does not take their
  /// arguments, whose deleters are user code, so those go to `spent` for the caller to destroy outside the
  /// lock.
  void send_unsent(Flow& flow, bool look_for_credit_free, Arguments& spent) ROLLCALL_REQUIRES(mutex_);

  /// Frees the call's room in the window.
  void release(OutgoingCall& call) ROLLCALL_REQUIRES(mutex_);

  void count_polling_request(int change) ROLLCALL_REQUIRES(mutex_);

  /// Tells the transport whether the pool must poll it, if that has changed.
  void update_polling_request() ROLLCALL_REQUIRES(mutex_);

  void connect_if_needed() ROLLCALL_REQUIRES(mutex_);

  const std::string name_;
  const int rank_;
  const bool is_to_self_;
  const bool is_elastic_;  // Whether the worker can have a successor.
  const std::shared_ptr<Pool> pool_;
  Connector& connector_;
  const CallLimits limits_;
  const std::shared_ptr<CallTimes> times_;
  mutable std::atomic<std::uint64_t> failures_{0};

  SpinMutex mutex_;  // Futures are completed outside it.
  std::shared_ptr<Transport> transport_ ROLLCALL_GUARDED_BY(mutex_);
  bool awaiting_connector_ ROLLCALL_GUARDED_BY(mutex_) = false;
  int incarnation_ ROLLCALL_GUARDED_BY(mutex_);
  std::optional<Error> closed_ ROLLCALL_GUARDED_BY(mutex_);

  // How the worker refused a call because it is in leave(). Only the library's own calls still go to it.
  std::optional<Error> farewell_ ROLLCALL_GUARDED_BY(mutex_);

  // It counts on across incarnations, so that a late reply from one cannot answer a call to the next.
  std::uint64_t last_id_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  // The kernel's tick in which the latest call was made, and how many were made in it.
  TimePoint tick_ ROLLCALL_GUARDED_BY(mutex_){};
  unsigned calls_in_tick_ ROLLCALL_GUARDED_BY(mutex_) = 0;

  IdTable<Call> calls_ ROLLCALL_GUARDED_BY(mutex_);
  std::array<Flow, 2> flows_ ROLLCALL_GUARDED_BY(mutex_);  // By size class.

  // How many calls have a sleeping thread or a continuation, plus how many threads wait for room.
  int polling_requests_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  bool polling_requested_ ROLLCALL_GUARDED_BY(mutex_) = false;  // What the transport was last told.

  // The latest few results that came unasked, and what await_early() waits on.
  std::vector<EarlyResult> early_results_ ROLLCALL_GUARDED_BY(mutex_);
  std::vector<std::pair<std::uint64_t, FutureState*>> early_waiters_ ROLLCALL_GUARDED_BY(mutex_);

  // The name of the transport that close_if_idle() closed.
  std::string_view name_when_idle_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
