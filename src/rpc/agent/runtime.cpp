#include "rpc/agent/runtime.h"

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "net/socket.h"
#include "rpc/agent/agent_core.h"
#include "rpc/collectives/mailbox.h"
#include "rpc/exec/exit_freeze.h"
#include "rpc/objects/object_proxy.h"
#include "rpc/objects/object_table.h"
#include "rpc/transports/transports.h"
#include "rpc/values/blocks.h"

namespace rollcall::detail {

// Gives the store and the rounds to one thread at a time. Once one is leaving, barriers get no more turns.
class Runtime::RoundsTurn {
 public:
  RoundsTurn(Runtime& runtime, bool to_leave) : runtime_(runtime) {
    std::unique_lock lock(runtime_.rounds_mutex_);
    runtime_.is_leaving_ = runtime_.is_leaving_ || to_leave;
    runtime_.rounds_changed_.notify_all();
    const auto is_too_late = [&] { return runtime_.is_leaving_ && !to_leave; };
    runtime_.rounds_changed_.wait(lock, [&] { return !runtime_.rounds_in_use_ || is_too_late(); });
    if (is_too_late())
      throw Error(ErrorCode::unavailable, "the barrier cannot open: this worker is in shutdown()");
    runtime_.rounds_in_use_ = true;
  }
  RoundsTurn(const RoundsTurn&) = delete;

  ~RoundsTurn() {
    const std::lock_guard lock(runtime_.rounds_mutex_);
    runtime_.rounds_in_use_ = false;
    runtime_.rounds_changed_.notify_all();
  }

 private:
  Runtime& runtime_;
};

Runtime::Runtime(const Options& options, AgentCore& agent, std::shared_ptr<Handlers> handlers,
                 LossCallbacks& callbacks)
    : config_(options),
      callbacks_(callbacks),
      pool_(
          std::make_shared<Pool>(config_.threads, &agent, describe_worker(config_.name, config_.plan.rank))),
      dispatcher_(
          std::make_shared<Dispatcher>(agent.shared_from_this(), pool_, std::move(handlers), config_.calls)),
      proxies_(std::make_shared<ProxyTable>(*this)),
      mailbox_(std::make_shared<Mailbox>(*this, *proxies_)),
      objects_(std::make_shared<ObjectTable>(*this)),
      losses_([this](const Loss& loss) { on_loss(loss); }) {
  dispatcher_->add_service(*proxies_);
  dispatcher_->add_service<ReferenceTransfer>(*proxies_);
  dispatcher_->add_service(*mailbox_);
  dispatcher_->add_service(*objects_);
}

void Runtime::join() {
  const WaitList::Default listed(pool_->waits());
  open_log();
  freeze_at_exit(pool_);
  const Joined joined = meet();
  const int rank = config_.plan.rank;
  roster_ = decode_table(joined.table, rank);
  links_.emplace(roster_, pool_, *control_, config_.calls);
  reporter_.set_links(*links_);
  open_local_transport(links_->to(rank).shared_from_this(), *dispatcher_);
  rounds_.emplace(Rounds::Job{*meeting_.store, *roster_, rank, losses_, *control_, &pool_->waits()},
                  joined.generation, left_.get_token());
  control_->start(roster_, *links_);
  dispatcher_->enter(Dispatcher::Stage::serving);
  barrier();
  reporter_.enter(WorkerState::running);
  log_info(roster_->describe(rank), " has joined a job of ", roster_->size(), " at ",
           Endpoint{roster_->self().ip, roster_->self().port}.to_string());
}

Joined Runtime::meet() {
  const RendezvousPlan& plan = config_.plan;
  const TimePoint deadline = deadline_after(plan.join_timeout);
  std::optional<Member> self;
  for (;;) {
    meeting_ = plan.open(deadline, store_is_useless_.get_token());
    if (!self) self = open_port();
    try {
      return join_job({*meeting_.store, *control_, *self, plan.join_timeout, deadline,
                       meeting_.master_hosts_store, meeting_.hosts_store});
    } catch (const Error& error) {
      const bool may_come_back = !config_.store_was_given && !meeting_.hosts_store && Clock::now() < deadline;
      if (error.code() != ErrorCode::unavailable || !may_come_back) throw;
      log_info("starting to join again: ", error.what());
    }
    meeting_ = {};
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Member Runtime::open_port() {
  Fd listener = listen_on(config_.worker_endpoint.value_or(Endpoint{meeting_.listen_host, 0}));
  warn_if_unprotected(listener.get(), config_.plan.token);
  const Address bound = local_address(listener.get());
  Endpoint advertised = bound.endpoint();
  if (!config_.worker_endpoint || bound.is_wildcard()) advertised.host = meeting_.advertised_host;
  if (const auto& given = config_.advertised_endpoint) {
    advertised = {given->host, given->port != 0 ? given->port : advertised.port};
  }
  reporter_.set_self({config_.name, config_.plan.rank, advertised.host, advertised.port});
  control_.emplace(config_, std::move(listener), *dispatcher_, losses_, reporter_);
  return Member::here({config_.name, config_.plan.rank, advertised.host, advertised.port},
                      config_.plan.world_size);
}

void Runtime::on_loss(const Loss& loss) {
  const Error error = lost_error(*roster_, {loss});
  const bool is_self = loss.rank == config_.plan.rank;
  log_without_blocking(LogLevel::warn, error.what());
  report_lost_rank(loss.rank);
  mailbox_->note_loss(loss.rank, error);
  if (is_self) {
    links_->close_all(error);
  } else {
    links_->to(loss.rank).close(error);
    dispatcher_->forget_caller(loss.rank);
  }
  // No round can end any more, and a request to a store that froze with rank 0 must not hold this worker.
  if (is_self || loss.rank == 0) store_is_useless_.request_stop();
  objects_->forget_holder(loss.rank);
  control_->note_loss(loss.rank);
  callbacks_.report((*roster_)[loss.rank], pool_);
}

// Puts the failure of a round down to its first cause.
Error Runtime::explain(const Error& failure) {
  const bool store_failed = failure.code() == ErrorCode::unavailable && failure.worker().empty();
  if (store_failed && meeting_.master_hosts_store) control_->check_master();
  // The application may well exit over this, and must not be taken for the cause.
  if (!losses_.all().empty()) control_->spread_losses();
  const std::optional<Loss> master = losses_.find(0);
  if (master && master->store_failed) return {ErrorCode::unavailable, master->reason};
  const bool is_over = master || losses_.contains(config_.plan.rank);
  if (failure.code() == ErrorCode::cancelled) {
    if (is_over) return lost_error(*roster_, losses_.all());
    return {ErrorCode::not_initialized, "this worker has left the job"};
  }
  if (!store_failed) return failure;
  if (is_over && meeting_.master_hosts_store) return lost_error(*roster_, losses_.all());
  if (config_.plan.rank == 0) {
    const std::lock_guard lock(rounds_mutex_);
    farewell_ = Loss{.reason = concat("rank 0 has left the job: ", failure.what()), .store_failed = true};
  }
  return failure;
}

// So that the others name what made this worker leave, and not the worker.
void Runtime::say_farewell() {
  std::unique_lock lock(rounds_mutex_);
  const std::optional<Loss> farewell = farewell_;
  lock.unlock();
  if (farewell || !losses_.all().empty()) control_->spread_losses(farewell);
}

void Runtime::barrier() {
  const Pool::Blocked blocked;
  pool_->poller().flush_delayed();
  const RoundsTurn turn(*this, false);
  const Reporter::InBarrier shown(reporter_);
  try {
    mailbox_->during_barrier([this] { rounds_->barrier(); },
                             [store = meeting_.store, key = rounds_->next_release_key()] {
                               return Rounds::lets_pass(*store, key);
                             });
  } catch (const Error& failure) {
    throw explain(failure);
  }
}

void Runtime::shutdown(ShutdownOptions options) {
  reporter_.enter(WorkerState::shutting_down);
  pool_->thaw();
  mailbox_->enter_shutdown();
  std::optional<Error> failure;
  bool is_about_others = true;
  {
    const RoundsTurn turn(*this, true);
    try {
      rounds_->gather_leavers();
      dispatcher_->enter(Dispatcher::Stage::draining);
      takes_new_work_ = false;
      const std::vector<Loss> lost = rounds_->drain_and_depart(pool_->activity(), config_.peer_timeout);
      if (const std::string unwanted = dispatcher_->describe_unwanted(); !unwanted.empty()) {
        log_warn("shutdown() gave up after ", config_.peer_timeout,
                 " on the results of calls that were cancelled or timed out: ", unwanted,
                 "; the futures that their handlers returned are still pending");
      }
      if (!lost.empty()) failure = lost_error(*roster_, lost);
    } catch (const Error& error) {
      failure = explain(error);
      is_about_others = failure->code() == ErrorCode::worker_lost && !losses_.contains(config_.plan.rank);
    }
  }
  leave();
  if (failure && !(options.allow_lost && is_about_others)) throw Error(*failure);
}

void Runtime::leave() {
  takes_new_work_ = false;
  dispatcher_->enter(Dispatcher::Stage::leaving);
  pool_->coroutines()->stop_resuming();
  left_.request_stop();
  store_is_useless_.request_stop();
  if (links_) links_->close_all(Error(ErrorCode::not_initialized, "this worker has left the job"));
  pool_->wait_for_tasks();
  // The port closes before the lanes, so that a peer whose lane breaks finds this worker gone.
  if (control_) {
    say_farewell();
    control_->stop();
  }
  dispatcher_->stop();
  mailbox_->clear();
  // Each step may destroy what those before it were using: collectives, then coroutines, then objects.
  pool_->wait_for_tasks();
  post_to(*pool_, [this] { pool_->coroutines()->destroy_all(); });
  pool_->wait_for_tasks();
  post_to(*pool_, [this] { objects_->clear(); });
  pool_->wait_for_tasks();
  pool_->stop();
  const RoundsTurn turn(*this, true);
  rounds_.reset();
  meeting_ = {};
  release_blocks_unused_since(Clock::now());
  flush_log();
}

std::shared_ptr<FutureState> Runtime::call(const Target& target, const FunctionName& name,
                                           const Signature& signature, Payload&& arguments, bool wait,
                                           std::optional<int> incarnation) {
  const int rank = roster_->find(target).rank;
  TimePoint deadline = std::min(target.deadline(), deadline_after(target.timeout()));
  if (const IncomingCall* const outer = IncomingCall::current(); outer != nullptr && !target.is_detached())
    deadline = std::min(deadline, outer->header().deadline);
  if (rank == config_.plan.rank) arguments.flatten();

  // The call's unit of activity begins before the look at the gate, so draining either counts it or stops it.
  Activity::Unit unit(pool_->activity());
  if (!takes_new_work_ && Pool::current() != pool_.get()) {
    throw Error(ErrorCode::not_initialized,
                concat("cannot call ", quote(name.text),
                       ": every worker has entered shutdown(), or this one has left"));
  }
  Link& link = incarnation ? links_->to(rank, *incarnation) : links_->to(rank);
  return link.call(name, signature, std::move(arguments), deadline, wait, unit);
}

}  // namespace rollcall::detail
