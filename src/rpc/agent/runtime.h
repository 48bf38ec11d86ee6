#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "rpc/agent/config.h"
#include "rpc/agent/loss_callbacks.h"
#include "rpc/agent/reporter.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/calls/local_worker.h"
#include "rpc/control/control.h"
#include "rpc/job/join.h"
#include "rpc/job/rounds.h"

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

  std::shared_ptr<const View> view() const override {
    return std::make_shared<const View>(View{0, config_.plan.rank, 0, roster_, losses_.all()});
  }
  Links& links() override { return *links_; }
  const std::shared_ptr<Pool>& pool() const override { return pool_; }
  bool takes_new_work() const override { return takes_new_work_; }

  /// The pointer shares ownership of this runtime.
  std::shared_ptr<Mailbox> mailbox() { return {shared_from_this(), mailbox_.get()}; }
  ProxyTable& proxies() { return *proxies_; }

 private:
  class RoundsTurn;

  Joined meet();
  Member open_port();
  void on_loss(const Loss& loss);
  Error explain(const Error& failure);
  void say_farewell();

  const Config config_;
  LossCallbacks& callbacks_;
  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<Dispatcher> dispatcher_;
  const std::shared_ptr<ProxyTable> proxies_;
  const std::shared_ptr<Mailbox> mailbox_;
  const std::shared_ptr<ObjectTable> objects_;
  Losses losses_;
  Reporter reporter_{{config_.name, config_.plan.rank}, *dispatcher_, [this] { return view(); }};

  // Set while joining, before any other thread can see them.
  std::optional<Control> control_;
  std::shared_ptr<const Roster> roster_;
  std::optional<Links> links_;

  std::stop_source left_;
  std::stop_source store_is_useless_;
  std::atomic<bool> takes_new_work_{true};  // From the application's own threads.

  std::mutex rounds_mutex_;  // Guards the next three. The thread whose turn it is owns the two after.
  bool rounds_in_use_ = false;
  bool is_leaving_ = false;
  std::optional<Loss> farewell_;  // Rank 0's, once the store has failed it.
  OpenedStore meeting_;
  std::optional<Rounds> rounds_;
  std::condition_variable rounds_changed_;
};

}  // namespace rollcall::detail
