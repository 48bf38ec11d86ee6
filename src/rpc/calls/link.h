#pragma once

#include <rollcall/detail/spin_lock.h>
#include <rollcall/stats.h>
#include <rollcall/worker_info.h>

#include <array>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "rpc/calls/call.h"
#include "rpc/calls/id_table.h"
#include "rpc/threads/pool.h"

namespace rollcall::detail {

class Link;
class OutgoingCall;

/// Makes a link's connections. Both members return at once.
class Connector {
 public:
  /// Ends in Link::connected() or Link::reset(), or in the worker being lost.
  virtual void connect(std::shared_ptr<Link> link) = 0;

  /// Finds out whether the worker behind a broken connection is alive. Ends in Link::reset(), or in its loss.
  virtual void diagnose(std::shared_ptr<Link> link, const Error& cause) = 0;

 protected:
  ~Connector() = default;
};

struct CallLimits {
  std::uint64_t call_bytes = std::uint64_t{16} << 30;
  std::uint64_t window_bytes = std::uint64_t{128} << 20;
};

/// The calls to one worker. It connects on first use and again after a break, never sends a call twice, and
/// keeps each call, and its credit, until the callee has answered it, even if its future has failed by then.
/// Safe for any thread.
class Link : public std::enable_shared_from_this<Link> {
 public:
  /// The connector is not used after close().
  Link(WorkerInfo worker, std::shared_ptr<Pool> pool, Connector& connector, CallLimits limits);

  /// Starts a call; with `wait`, also waits for it. Failures go to the state that is returned. A call that is
  /// not refused at once takes over the unit, and ends it when it has been answered.
  std::shared_ptr<State> call(const FunctionName& name, const Signature& signature, Payload&& arguments,
                              TimePoint deadline, bool wait, Activity::Unit& unit);

  /// Gives an escort to the result of a call, ahead of the reply. Does nothing if the call has ended.
  void escort_result(std::uint64_t id, const std::shared_ptr<Escort>& escort);

  const WorkerInfo& worker() const { return worker_; }
  const std::shared_ptr<Pool>& pool() const { return pool_; }
  const CallLimits& limits() const { return limits_; }
  bool has_calls();
  std::string transport_name();

  /// Also appends its oldest calls to `oldest`.
  PeerStats stats(std::vector<CallInFlight>& oldest);

  // For transports and the connector.
  void connected(const std::shared_ptr<Transport>& transport);
  void settle(std::uint64_t id, Reply&& reply);
  void broke(const Transport& transport, const Error& cause);

  /// Drops the connection and fails the calls that were sent on it. Those that were not sent yet try a new
  /// one if `retry_unsent`, and otherwise fail too.
  void reset(const Error& cause, bool retry_unsent);

  /// Fails every call, now and from now on.
  void close(const Error& cause);

 private:
  friend class OutgoingCall;
  using Lock = std::unique_lock<SpinLock>;
  using Call = std::shared_ptr<OutgoingCall>;

  void start(const Call& call, Payload&& arguments, bool wait, Activity::Unit& unit);
  std::optional<Error> await_credit(const OutgoingCall& call, Lock& lock);
  void abort(OutgoingCall& call, ErrorCode code, std::string_view reason);
  void demand(OutgoingCall& call);
  std::shared_ptr<Transport> current_transport();
  void fail_calls(const Error& cause, bool keep_unsent, Lock& lock);
  void fail(OutgoingCall& call, ErrorCode code, std::string_view reason) const;
  void retire(OutgoingCall& call);

  // These need the lock.
  void send(OutgoingCall& call, Payload&& arguments);
  void release(OutgoingCall& call);
  void add_demand(int change);
  void connect_if_needed();

  const WorkerInfo worker_;
  const std::shared_ptr<Pool> pool_;
  Connector& connector_;
  const CallLimits limits_;
  mutable std::atomic<std::uint64_t> failures_{0};

  SpinLock mutex_;  // Guards the rest, and the calls' bookkeeping. Futures are completed outside it.
  std::shared_ptr<Transport> transport_;
  bool awaiting_connector_ = false;
  std::optional<Error> closed_;
  std::uint64_t last_id_ = 0;
  IdTable<Call> calls_;
  std::map<std::uint64_t, Payload> unsent_;  // The arguments of the calls that wait for a connection.
  std::array<std::uint64_t, 2>
      credit_used_{};  // By small and by large calls, so that neither starves the other.
  std::condition_variable_any credit_freed_;
  int demand_ = 0;  // Calls with a sleeper or continuation, and threads that wait for credit.
};

}  // namespace rollcall::detail
