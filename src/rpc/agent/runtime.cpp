#include "rpc/agent/runtime.h"

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "membership/timings.h"
#include "net/socket.h"
#include "rpc/agent/agent_core.h"
#include "rpc/collectives/mailbox.h"
#include "rpc/collectives/regrouper.h"
#include "rpc/control/this_process.h"
#include "rpc/exec/exit_freeze.h"
#include "rpc/exec/trace.h"
#include "rpc/objects/object_proxy.h"
#include "rpc/objects/object_table.h"
#include "rpc/transports/transports.h"
#include "rpc/values/blocks.h"
#include "rpc/values/shared_transfer.h"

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
                 WorkerCallbacks& callbacks)
    : config_(options),
      callbacks_(callbacks),
      pool_(std::make_shared<Pool>(
          config_.threads, &agent,
          config_.plan.rank < 0 ? "this latecomer" : describe_worker(config_.name, config_.plan.rank),
          Trace::from_environment())),
      dispatcher_(
          std::make_shared<Dispatcher>(agent.shared_from_this(), pool_, std::move(handlers), config_.calls)),
      proxies_(std::make_shared<ProxyTable>(*this)),
      mailbox_(std::make_shared<Mailbox>(*this, *proxies_)),
      regrouper_(std::make_shared<Regrouper>(*mailbox_, config_.peer_timeout, config_.rejoin_timeout)),
      objects_(std::make_shared<ObjectTable>(*this)) {
  dispatcher_->add_service(*proxies_);
  dispatcher_->add_service<ReferenceTransfer>(*proxies_);
  dispatcher_->add_service(*mailbox_);
  dispatcher_->add_service(*regrouper_);
  dispatcher_->add_service(*objects_);
}

void Runtime::join() {
  const WaitList::Default listed(pool_->waits());
  if (Trace* const trace = pool_->trace()) trace->identify("", config_.name, config_.plan.rank, 0);
  const Trace::Span traced(pool_->trace(), "join");
  open_log();
  freeze_at_exit(pool_);
  find_the_others();
  if (!view()->roster)
    throw Error(ErrorCode::unavailable, "cannot join the job: there is no memory for its table");
  if (!joined_late()) pass_first_barrier();
  reporter_.enter(WorkerState::running);
  log_info(first_roster().describe(self().rank), " has joined a job of ", first_roster().size(), " at ",
           Endpoint{self().ip, self().port}.to_string());
}

void Runtime::serve_calls() { dispatcher_->begin_serving(); }

// An elastic job exists once its table is out, so a founder that dies after that is replaced like any other.
void Runtime::pass_first_barrier() try {
  serve_calls();
  barrier();
} catch (const Error& error) {
  if (!first_view_->is_elastic || error.code() != ErrorCode::worker_lost || view()->is_over()) throw;
}

// A store that fails may be that of an earlier job, which was just closing. So joining starts over.
void Runtime::find_the_others() {
  const TimePoint deadline = deadline_after(config_.plan.join_timeout);
  for (;;) {
    store_ = config_.plan.open(deadline, store_is_useless_.get_token());
    if (!control_) open_control_plane();
    control_->use_store(store_, store_is_useless_.get_token());
    tell_launcher(WorkerStage::joining);
    try {
      return control_->run_request(
          event::JoinRequested{deadline, store_.hosts_store, store_.master_hosts_store, store_.advice},
          {"join", "for the other workers to join"});
    } catch (const Error& error) {
      const bool may_come_back = !config_.store_was_given && !store_.hosts_store && Clock::now() < deadline;
      if (error.code() != ErrorCode::unavailable || !may_come_back || view()->roster) throw;
      log_info("starting to join again: ", error.what());
    }
    control_->use_store({});
    store_ = {};
    std::this_thread::sleep_for(membership::kPauseBeforeJoiningAgain);
  }
}

Member Runtime::describe_self(int listener) const {
  const Address bound = local_address(listener);
  Endpoint advertised = bound.endpoint();
  std::string other_ips;
  if (const auto& given = config_.advertised_endpoint) {
    advertised = {given->host, given->port != 0 ? given->port : advertised.port};
  } else if (!config_.worker_endpoint || bound.is_wildcard()) {
    advertised.host = store_.advertised_host;
    other_ips = store_.other_hosts;
  }
  Member self = describe_this_process({config_.name, config_.plan.rank, advertised.host, advertised.port},
                                      config_.plan.world_size, config_.plan.credentials);
  self.other_ips = std::move(other_ips);
  self.is_elastic = config_.plan.is_elastic;
  return self;
}

void Runtime::open_control_plane() {
  Fd listener = listen_on(config_.worker_endpoint.value_or(EndpointRange{store_.listen_host, {}}));
  warn_if_unprotected(listener.get(), config_.plan.credentials.token);
  MembershipSettings membership{.self = describe_self(listener.get()),
                                .peer_timeout = config_.peer_timeout,
                                .join_timeout = config_.plan.join_timeout,
                                .first_warning = pool_->waits().first_warning(),
                                .value_bytes = store_.store->limits().value_bytes};
  reporter_.set_self(membership.self.info);
  membership.rejoin_timeout = config_.rejoin_timeout;
  nonce_ = membership.self.nonce;
  control_.emplace(config_.connections, std::move(membership), std::move(listener), *dispatcher_,
                   Control::Callbacks{[this](const std::shared_ptr<const View>& view) { on_view(view); },
                                      [this] { return stats(); }});
}

void Runtime::tell_launcher(WorkerStage stage) const {
  if (config_.plan.is_elastic) report_stage(stage, nonce_);
}

void Runtime::request(event::Requested request) {
  Awaited awaited{"shutdown", "in shutdown()", -1, Pool::current() != nullptr};
  if (request == event::Requested::barrier) awaited = {"barrier", "in a barrier", -1, awaited.blocks_handler};
  if (request == event::Requested::withdraw) awaited = {"leave", "in leave() for the job to take note"};
  const Trace::Span traced(request != event::Requested::leave ? pool_->trace() : nullptr, awaited.kind);
  control_->run_request(request, std::move(awaited));
}

void Runtime::request_in_turn(event::Requested request) {
  const RequestTurn turn(*this, true);
  this->request(request);
}

void Runtime::require_founder(std::string_view what) const {
  if (!joined_late()) return;
  throw Error(ErrorCode::invalid_argument,
              concat(what,
                     " is for the workers that started the job, and this one joined later; use a group "
                     "from regroup() instead"));
}

void Runtime::barrier() {
  require_founder("barrier()");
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
  regrouper_->enter_shutdown();
  std::optional<Error> failure;
  try {
    const RequestTurn turn(*this, true);
    request(event::Requested::enter_shutdown);
    dispatcher_->enter(Dispatcher::Stage::draining);
    refuse_new_work();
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
  if (control_) tell_launcher(WorkerStage::left);
  refuse_new_work();
  dispatcher_->enter(Dispatcher::Stage::leaving);
  pool_->coroutines()->stop_resuming();
  regrouper_->stop();
  if (control_) control_->abandon();
  store_is_useless_.request_stop();
  if (links_) links_->close_all(Error(ErrorCode::not_initialized, "this worker has left the job"));
  pool_->streams().close_all();
  pool_->wait_for_tasks();
  // The port closes before the lanes, so that a peer whose lane breaks finds this worker gone.
  if (control_) {
    request_in_turn(event::Requested::leave);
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
  if (Trace* const trace = pool_->trace()) trace->close();
  store_ = {};
  release_blocks_unused_since(Clock::now());
  flush_log();
}

// Draining waits for such a call, so it cannot end before the calls that are made for it.
bool Runtime::works_for_open_call() const {
  const IncomingCall* const call = IncomingCall::current();
  return call != nullptr && &call->session().dispatcher() == dispatcher_.get() && !call->is_unwanted();
}

std::shared_ptr<FutureState> Runtime::call(const Target& target, const FunctionName& name,
                                           const Signature& signature, Payload&& arguments, bool wait,
                                           std::optional<int> incarnation) {
  const int rank = rank_of(target);
  const TimePoint deadline = deadline_of(target);
  Link& link = links_->to(rank);
  if (link.is_to_self()) deliver_in_process(arguments);

  // The call is counted before takes_new_work_ is read, so draining either sees it or refuses it.
  Activity::Unit unit(pool_->activity());
  if (!takes_new_work_ && Pool::current() != pool_.get() && !works_for_open_call()) {
    throw Error(ErrorCode::not_initialized,
                concat("cannot call ", quote(name.text),
                       ": every worker has entered shutdown(), or this one has left"));
  }
  return link.call(incarnation.value_or(Callee::kCurrent), name, signature, std::move(arguments), deadline,
                   wait, unit);
}

}  // namespace rollcall::detail
