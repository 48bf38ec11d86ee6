#include "rpc/agent/runtime.h"

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "membership/timings.h"
#include "net/socket.h"
#include "rendezvous/report.h"
#include "rpc/agent/agent_core.h"
#include "rpc/collectives/mailbox.h"
#include "rpc/control/this_process.h"
#include "rpc/exec/exit_freeze.h"
#include "rpc/objects/object_proxy.h"
#include "rpc/objects/object_table.h"
#include "rpc/transports/transports.h"
#include "rpc/values/blocks.h"

namespace rollcall::detail {

// Membership serves one request at a time, so threads take turns. Once one is leaving, barriers get no more
// turns.
class Runtime::RequestTurn {
 public:
  RequestTurn(Runtime& runtime, bool to_leave) : runtime_(runtime) {
    MutexLock lock(runtime.turn_mutex_);
    runtime.is_leaving_ = runtime.is_leaving_ || to_leave;
    runtime.turn_changed_.notify_all();
    while (runtime.is_turn_taken_ && (to_leave || !runtime.is_leaving_)) runtime.turn_changed_.wait(lock);
    if (runtime.is_leaving_ && !to_leave) {
      throw Error(ErrorCode::unavailable, "the barrier cannot open: this worker is in shutdown()");
    }
    runtime.is_turn_taken_ = true;
  }
  RequestTurn(const RequestTurn&) = delete;

  ~RequestTurn() {
    const MutexLock lock(runtime_.turn_mutex_);
    runtime_.is_turn_taken_ = false;
    runtime_.turn_changed_.notify_all();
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
      objects_(std::make_shared<ObjectTable>(*this)) {
  dispatcher_->add_service(*proxies_);
  dispatcher_->add_service<ReferenceTransfer>(*proxies_);
  dispatcher_->add_service(*mailbox_);
  dispatcher_->add_service(*objects_);
}

void Runtime::join() {
  const WaitList::Default listed(pool_->waits());
  open_log();
  freeze_at_exit(pool_);
  find_the_others();
  if (!view()->roster)
    throw Error(ErrorCode::unavailable, "cannot join the job: there is no memory for its table");
  dispatcher_->enter(Dispatcher::Stage::serving);
  barrier();
  reporter_.enter(WorkerState::running);
  log_info(roster_->describe(config_.plan.rank), " has joined a job of ", roster_->size(), " at ",
           Endpoint{roster_->self().ip, roster_->self().port}.to_string());
}

// A store that fails may be that of an earlier job, which was just closing. So joining starts over.
void Runtime::find_the_others() {
  const TimePoint deadline = deadline_after(config_.plan.join_timeout);
  for (;;) {
    store_ = config_.plan.open(deadline, store_is_useless_.get_token());
    if (!control_) open_control_plane();
    control_->use_store(store_.store, store_is_useless_.get_token());
    try {
      return control_->run_request(
          event::JoinRequested{deadline, store_.hosts_store, store_.master_hosts_store},
          {"join", "for the other workers to join"});
    } catch (const Error& error) {
      const bool may_come_back = !config_.store_was_given && !store_.hosts_store && Clock::now() < deadline;
      if (error.code() != ErrorCode::unavailable || !may_come_back) throw;
      log_info("starting to join again: ", error.what());
    }
    control_->use_store(nullptr);
    store_ = {};
    std::this_thread::sleep_for(membership::kPauseBeforeJoiningAgain);
  }
}

WorkerInfo Runtime::choose_address(int listener) const {
  const Address bound = local_address(listener);
  Endpoint advertised = bound.endpoint();
  if (!config_.worker_endpoint || bound.is_wildcard()) advertised.host = store_.advertised_host;
  if (const auto& given = config_.advertised_endpoint) {
    advertised = {given->host, given->port != 0 ? given->port : advertised.port};
  }
  return {config_.name, config_.plan.rank, advertised.host, advertised.port};
}

void Runtime::open_control_plane() {
  Fd listener = listen_on(config_.worker_endpoint.value_or(Endpoint{store_.listen_host, 0}));
  warn_if_unprotected(listener.get(), config_.plan.token);
  const WorkerInfo self = choose_address(listener.get());
  reporter_.set_self(self);
  MembershipSettings membership{
      .self = describe_this_process(self, config_.plan.world_size, config_.plan.token),
      .peer_timeout = config_.peer_timeout,
      .join_timeout = config_.plan.join_timeout,
      .first_warning = pool_->waits().first_warning(),
      .value_bytes = store_.store->limits().value_bytes};
  control_.emplace(config_.connections, std::move(membership), std::move(listener), *dispatcher_,
                   Control::Callbacks{[this](const std::shared_ptr<const View>& view) { on_view(view); },
                                      [this] { return stats(); }});
}

std::shared_ptr<const View> Runtime::view() const {
  const MutexLock lock(view_mutex_);
  return view_;
}

void Runtime::on_view(const std::shared_ptr<const View>& view) {
  if (!roster_) {
    roster_ = view->roster;
    links_.emplace(roster_, pool_, *control_, config_.calls);
    control_->set_links(*links_);
    reporter_.set_links(*links_);
    open_local_transport(links_->to(view->own_rank).shared_from_this(), *dispatcher_);
  }
  MutexLock lock(view_mutex_);
  const std::size_t known = std::exchange(view_, view)->losses.size();
  lock.unlock();
  for (std::size_t i = known; i < view->losses.size(); ++i) on_loss(*view, view->losses[i]);
  // No round can end any more, and a request to a store that froze with the leader must not hold this worker.
  if (view->is_over()) store_is_useless_.request_stop();
}

void Runtime::on_loss(const View& view, const Loss& loss) {
  const Error error = view.lost_error({loss});
  log_without_blocking(LogLevel::warn, error.what());
  report_lost_rank(loss.rank);
  mailbox_->note_loss(loss.rank, error);
  if (loss.rank == view.own_rank) {
    links_->close_all(error);
  } else {
    links_->to(loss.rank).close(error);
    dispatcher_->forget_caller(loss.rank);
  }
  objects_->forget_holder(loss.rank);
  callbacks_.report((*roster_)[loss.rank], pool_);
}

void Runtime::request(event::Requested request) {
  const bool is_barrier = request == event::Requested::barrier;
  control_->run_request(
      request, {is_barrier ? "barrier" : "shutdown", is_barrier ? "in a barrier" : "in shutdown()", -1,
                Pool::current() != nullptr});
}

void Runtime::barrier() {
  const Pool::Blocked blocked;
  pool_->poller().flush_delayed();
  const RequestTurn turn(*this, false);
  const Reporter::InBarrier shown(reporter_);
  mailbox_->during_barrier([this] { request(event::Requested::barrier); }, control_->watch_next_barrier());
}

void Runtime::shutdown(ShutdownOptions options) {
  reporter_.enter(WorkerState::shutting_down);
  pool_->thaw();
  mailbox_->enter_shutdown();
  std::optional<Error> failure;
  try {
    const RequestTurn turn(*this, true);
    request(event::Requested::enter_shutdown);
    dispatcher_->enter(Dispatcher::Stage::draining);
    takes_new_work_ = false;
    request(event::Requested::drain);
  } catch (const Error& error) {
    failure = error;
  }
  const std::shared_ptr<const View> last = view();
  const bool is_about_others =
      failure && failure->code() == ErrorCode::worker_lost && !last->is_lost(last->own_rank);
  const bool has_drained = !failure || (is_about_others && !last->is_over());
  if (const std::string unwanted = dispatcher_->describe_unwanted(); has_drained && !unwanted.empty()) {
    log_warn("shutdown() gave up after ", config_.peer_timeout,
             " on the results of calls that were cancelled or timed out: ", unwanted,
             "; the futures that their handlers returned are still pending");
  }
  leave();
  if (failure && !(options.allow_lost && is_about_others)) throw Error(*failure);
}

void Runtime::leave() {
  takes_new_work_ = false;
  dispatcher_->enter(Dispatcher::Stage::leaving);
  pool_->coroutines()->stop_resuming();
  if (control_) control_->abandon();
  store_is_useless_.request_stop();
  if (links_) links_->close_all(Error(ErrorCode::not_initialized, "this worker has left the job"));
  pool_->wait_for_tasks();
  // The port closes before the lanes, so that a peer whose lane breaks finds this worker gone.
  if (control_) {
    const RequestTurn turn(*this, true);
    request(event::Requested::leave);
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
  store_ = {};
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

  // The call is counted before takes_new_work_ is read, so draining either sees it or refuses it.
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
