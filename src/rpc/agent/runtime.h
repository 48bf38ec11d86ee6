#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <optional>
#include <stop_token>

#include "base/mutex.h"
#include "rpc/agent/config.h"
#include "rpc/agent/loss_callbacks.h"
#include "rpc/agent/reporter.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/calls/local_worker.h"
#include "rpc/control/control.h"

namespace rollcall::detail {

class Mailbox;
class ObjectTable;
class ProxyTable;

/// All that one stay in one job needs, from joining to leaving.
///
/// Its owner calls join(), and then either shutdown() or leave(), one thread at a time; leave() also follows
/// a join() that threw. Once handlers can run, the other members are safe for any thread, even after leaving.
class Runtime final : public LocalWorker {
 public:
  /// Throws invalid_argument for a bad setting.
  Runtime(const Options& options, AgentCore& agent, std::shared_ptr<Handlers> handlers,
          LossCallbacks& callbacks);

  void join();
  void shutdown(ShutdownOptions options);

  /// Releases everything without waiting for peers. Not from the pool's threads.
  void leave();

  void barrier();
  std::shared_ptr<FutureState> call(const Target& target, const FunctionName& name,
                                    const Signature& signature, Payload&& arguments, bool wait,
                                    std::optional<int> incarnation) override;

  /// Safe for any thread from the start.
  Stats stats() const { return reporter_.stats(); }

  const Roster& roster() const override { return *roster_; }

  std::shared_ptr<const View> view() const override;
  Links& links() override { return *links_; }
  const std::shared_ptr<Pool>& pool() const override { return pool_; }
  bool takes_new_work() const override { return takes_new_work_; }

  /// The pointer shares ownership of this runtime.
  std::shared_ptr<Mailbox> mailbox() { return {shared_from_this(), mailbox_.get()}; }
  ProxyTable& proxies() { return *proxies_; }

 private:
  class RequestTurn;

  void find_the_others();
  WorkerInfo choose_address(int listener) const;
  void open_control_plane();
  void on_view(const std::shared_ptr<const View>& view);
  void on_loss(const View& view, const Loss& loss);
  void request(event::Requested request);

  const Config config_;
  LossCallbacks& callbacks_;
  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<Dispatcher> dispatcher_;
  const std::shared_ptr<ProxyTable> proxies_;
  const std::shared_ptr<Mailbox> mailbox_;
  const std::shared_ptr<ObjectTable> objects_;
  Reporter reporter_{{config_.name, config_.plan.rank}, *dispatcher_, [this] { return view(); }};

  // Set while joining, before any other thread can see them.
  std::optional<Control> control_;
  std::shared_ptr<const Roster> roster_;
  std::optional<Links> links_;

  std::stop_source store_is_useless_;
  std::atomic<bool> takes_new_work_{true};  // From the application's own threads.

  mutable Mutex view_mutex_;  // No other lock is taken under it.
  std::shared_ptr<const View> view_ ROLLCALL_GUARDED_BY(view_mutex_) = std::make_shared<const View>();

  Mutex turn_mutex_;
  std::condition_variable turn_changed_;
  bool is_turn_taken_ ROLLCALL_GUARDED_BY(turn_mutex_) = false;
  bool is_leaving_ ROLLCALL_GUARDED_BY(turn_mutex_) = false;
  OpenedStore store_;  // It belongs to the thread that joins, and then to the one that leaves.
};

}  // namespace rollcall::detail
