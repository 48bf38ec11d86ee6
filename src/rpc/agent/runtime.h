#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <optional>
#include <stop_token>

#include "base/mutex.h"
#include "rendezvous/report.h"
#include "rpc/agent/config.h"
#include "rpc/agent/reporter.h"
#include "rpc/agent/worker_callbacks.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/calls/local_worker.h"
#include "rpc/control/control.h"

namespace rollcall::detail {

class Mailbox;
class ObjectTable;
class ProxyTable;
class Regrouper;

/// All that one stay in one job needs, from joining to leaving.
///
/// Its owner calls join() and serve_calls(), and then shutdown(), withdraw() or leave(), one thread at a
/// time; leave() also follows a join() that threw. Once handlers can run, the other members are safe for any
/// thread, even after leaving.
class Runtime final : public LocalWorker {
 public:
  /// Throws invalid_argument for a bad setting.
  Runtime(const Options& options, AgentCore& agent, std::shared_ptr<Handlers> handlers,
          WorkerCallbacks& callbacks);

  void join();

  /// Lets the calls that have reached a latecomer start. A founder serves from its first barrier on.
  void serve_calls();

  void shutdown(ShutdownOptions options);

  /// Agent::leave(). Before it comes the check, which throws invalid_argument.
  void check_may_withdraw() const;
  void withdraw();

  /// Releases everything without waiting for peers. Not from the pool's threads.
  void leave();

  void barrier();
  std::shared_ptr<FutureState> call(const Target& target, const FunctionName& name,
                                    const Signature& signature, Payload&& arguments, bool wait,
                                    std::optional<int> incarnation) override;

  /// Safe for any thread from the start.
  Stats stats() const { return reporter_.stats(); }

  /// The job as it was when this worker joined.
  const Roster& first_roster() const { return *first_view_->roster; }
  const WorkerInfo& self() const override { return first_roster().self(); }
  int incarnation() const { return first_view_->incarnation(self().rank); }
  bool joined_late() const { return first_view_->joined_late(self().rank); }

  /// Throws invalid_argument on a latecomer, saying that `what` is not for it.
  void require_founder(std::string_view what) const;

  /// Takes no lock for a worker that is known. Throws unknown_worker.
  int rank_of(const Target& worker) const {
    const int rank = links_->rank_of(worker);
    return rank >= 0 ? rank : view()->roster->find(worker).rank;
  }

  /// Whether the process that this view lists is alive, as far as both the view and its link know.
  bool is_alive(const View& view, int rank) const;
  std::vector<WorkerInfo> live_workers() const;
  WorkerInfo wait_for_worker(const Target& worker);

  std::shared_ptr<const View> view() const override;
  Links& links() override { return *links_; }
  const std::shared_ptr<Pool>& pool() const override { return pool_; }
  bool takes_new_work() const override { return takes_new_work_; }

  /// The pointer shares ownership of this runtime.
  std::shared_ptr<Mailbox> mailbox() { return {shared_from_this(), mailbox_.get()}; }
  Regrouper& regrouper() { return *regrouper_; }
  ProxyTable& proxies() { return *proxies_; }
  ObjectTable& objects() { return *objects_; }

 private:
  class RequestTurn;

  void find_the_others();
  Member describe_self(int listener) const;
  void open_control_plane();
  void pass_first_barrier();
  void request(event::Requested request);
  void request_in_turn(event::Requested request);

  // These run on the control thread.
  void on_view(const std::shared_ptr<const View>& view);
  void on_first_view(const std::shared_ptr<const View>& view);
  void on_loss(const View& view, const Loss& loss);
  void on_latecomer(const View& view);

  void tell_launcher(WorkerStage stage) const;
  void refuse_new_work();
  bool works_for_open_call() const;
  void throw_if_cannot_come(const View& view, const Target& worker) const;
  void finish_own_work();
  void await_delivery();
  void await_readers_of_streams(BlockingWait& wait, TimePoint limit);

  /// How long a worker that is leaving or draining waits for what may never come.
  Duration patience() const;

  /// The earlier of the target's time limits and, in a handler, the deadline of its call.
  static TimePoint deadline_of(const Target& target) {
    const TimePoint own = std::min(target.deadline(), deadline_after(target.timeout()));
    const IncomingCall* const outer = IncomingCall::current();
    return outer != nullptr && !target.is_detached() ? std::min(own, outer->deadline()) : own;
  }

  const Config config_;
  WorkerCallbacks& callbacks_;
  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<Dispatcher> dispatcher_;
  const std::shared_ptr<ProxyTable> proxies_;
  const std::shared_ptr<Mailbox> mailbox_;
  const std::shared_ptr<Regrouper> regrouper_;
  const std::shared_ptr<ObjectTable> objects_;
  Reporter reporter_{{config_.name, config_.plan.rank}, *dispatcher_, [this] { return view(); }};

  // Set while joining, before any other thread can see them.
  std::optional<Control> control_;
  std::uint64_t nonce_ = 0;
  std::shared_ptr<const View> first_view_;
  std::optional<Links> links_;

  std::stop_source store_is_useless_;
  std::atomic<bool> takes_new_work_{true};  // From the application's own threads.

  mutable Mutex view_mutex_;              // Only the locks of the waits and the log are taken under it.
  std::condition_variable view_changed_;  // Also signalled when takes_new_work_ turns false.
  std::shared_ptr<const View> view_ ROLLCALL_GUARDED_BY(view_mutex_) = std::make_shared<const View>();

  Mutex turn_mutex_;
  std::condition_variable turn_changed_;
  bool is_turn_taken_ ROLLCALL_GUARDED_BY(turn_mutex_) = false;
  bool is_leaving_ ROLLCALL_GUARDED_BY(turn_mutex_) = false;
  OpenedStore store_;  // It belongs to the thread that joins, and then to the one that leaves.
};

}  // namespace rollcall::detail
