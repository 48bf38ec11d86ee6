#include <rollcall/rollcall.h>

#include <algorithm>

#include "base/log.h"
#include "base/system.h"
#include "rpc/agent/agent_core.h"
#include "rpc/agent/runtime.h"
#include "rpc/collectives/mailbox.h"
#include "rpc/collectives/regrouper.h"

namespace rollcall {
namespace {

detail::WorkerCallback without_incarnation(std::function<void(const WorkerInfo&)> callback) {
  if (!callback) return nullptr;
  return [callback = std::move(callback)](const WorkerInfo& worker, int) { callback(worker); };
}

}  // namespace

Agent::Agent(Options options)
    : owned_(std::make_shared<detail::AgentCore>(std::move(options))), core_(owned_.get()) {}

Agent::Agent(Agent&& other) noexcept : owned_(std::move(other.owned_)), core_(other.core_) {
  if (owned_) other.core_ = nullptr;  // A handle that owns nothing stays usable.
}

Agent& Agent::operator=(Agent&& other) noexcept {
  Agent previous(std::move(other));
  std::swap(owned_, previous.owned_);
  std::swap(core_, previous.core_);
  return *this;
}

Agent::~Agent() {
  if (!owned_) return;
  if (!owned_->runs_this_thread()) {
    owned_->release();
    return;
  }
  // Leaving waits for the pool's threads, and this is one of them.
  try {
    detail::start_thread("rollcall-leave", [core = owned_] { core->release(); }).detach();
  } catch (const Error& error) {
    detail::log_error("an Agent that was destroyed by its own handler stays in the job: ", error.what());
  }
}

detail::AgentCore& Agent::core() const {
  if (core_ == nullptr) throw Error(ErrorCode::not_initialized, "this Agent has been moved from");
  return *core_;
}

void Agent::join() { core().join(); }
void Agent::shutdown(ShutdownOptions options) { core().shutdown(options); }
void Agent::leave() { core().leave(); }
void Agent::barrier() { core().runtime("barrier()")->barrier(); }
bool Agent::is_initialized() const { return core_ != nullptr && core_->find_runtime() != nullptr; }

WorkerInfo Agent::get_worker_info(std::string_view name) const {
  return core().runtime("get_worker_info()")->view()->roster->find(name);
}

WorkerInfo Agent::get_worker_info(int rank) const {
  return core().runtime("get_worker_info()")->view()->roster->find(rank);
}

WorkerInfo Agent::get_current_worker_info() const {
  return core().runtime("get_current_worker_info()")->self();
}

std::vector<WorkerInfo> Agent::get_all_worker_infos() const {
  return detail::list_workers(*core().runtime("get_all_worker_infos()")->view()->roster);
}

std::vector<WorkerInfo> Agent::live_workers() const {
  return core().runtime("live_workers()")->live_workers();
}

int Agent::rank() const { return core().runtime("rank()")->self().rank; }
int Agent::world_size() const { return core().runtime("world_size()")->view()->roster->size(); }
int Agent::incarnation() const { return core().runtime("incarnation()")->incarnation(); }
bool Agent::joined_late() const { return core().runtime("joined_late()")->joined_late(); }
int Agent::local_rank() const { return core().runtime("local_rank()")->first_roster().local_rank(); }
int Agent::host_rank() const { return core().runtime("host_rank()")->first_roster().host_rank(); }
int Agent::num_hosts() const { return core().runtime("num_hosts()")->first_roster().num_hosts(); }

int Agent::local_world_size() const {
  return static_cast<int>(core().runtime("local_world_size()")->first_roster().local_ranks().size());
}

int Agent::incarnation(const Target& worker) const {
  const auto view = core().runtime("incarnation()")->view();
  return view->incarnation(view->roster->find(worker).rank);
}

bool Agent::is_alive(const Target& worker) const {
  const auto runtime = core().runtime("is_alive()");
  const auto view = runtime->view();
  return runtime->is_alive(*view, view->roster->find(worker).rank);
}

WorkerInfo Agent::wait_for_worker(const Target& worker) {
  return core().runtime("wait_for_worker()")->wait_for_worker(worker);
}

CallbackId Agent::on_worker_lost(std::function<void(const WorkerInfo&)> callback) {
  return add_callback(detail::WorkerChange::lost, without_incarnation(std::move(callback)));
}

CallbackId Agent::on_worker_joined(std::function<void(const WorkerInfo&)> callback) {
  return add_callback(detail::WorkerChange::joined, without_incarnation(std::move(callback)));
}

CallbackId Agent::add_callback(detail::WorkerChange change, detail::WorkerCallback callback) {
  return core().callbacks().add(change, std::move(callback));
}

void Agent::remove_callback(CallbackId id) {
  const auto runtime = core().find_runtime();
  core().callbacks().remove(id, runtime ? &runtime->pool()->waits() : nullptr);
}

std::string Agent::transport_to(const Target& worker) const {
  const auto runtime = core().runtime("transport_to()");
  detail::Link* const link = runtime->links().find(runtime->rank_of(worker));
  return link != nullptr ? link->transport_name() : "";
}

Stats Agent::stats() const { return core().stats(); }

void Agent::add_handler(const detail::FunctionName& name, std::shared_ptr<detail::Handler> handler) {
  if (name.text.starts_with("rollcall.")) {
    throw Error(ErrorCode::invalid_argument,
                "cannot serve a function whose name starts with 'rollcall.': it is reserved");
  }
  core().handlers().serve(name, std::move(handler));
}

void Agent::remove_handler(const detail::FunctionName& name) {
  const auto runtime = core().find_runtime();
  core().handlers().unserve(name, runtime ? &runtime->pool()->waits() : nullptr);
}

std::shared_ptr<detail::FutureState> Agent::send(const Target& target, const detail::FunctionName& name,
                                                 const detail::Signature& signature,
                                                 detail::Payload&& arguments, bool wait) {
  return core().runtime("a call")->call(target, name, signature, std::move(arguments), wait, std::nullopt);
}

Group Agent::group(std::vector<int> ranks) const {
  const auto runtime = core().runtime("group()");
  if (ranks.empty()) throw Error(ErrorCode::invalid_argument, "group() was given no ranks");
  std::ranges::sort(ranks);
  const auto roster = runtime->view()->roster;
  for (const int rank : ranks) roster->find(rank);
  if (const auto twice = std::ranges::adjacent_find(ranks); twice != ranks.end()) {
    throw Error(ErrorCode::invalid_argument, detail::concat("group() was given rank ", *twice, " twice"));
  }
  return {runtime->mailbox(), std::make_shared<const detail::GroupMembers>(std::move(ranks), *roster)};
}

Group Agent::regroup(std::string_view name, int min_size) {
  const auto runtime = core().runtime("regroup()");
  return {runtime->mailbox(), runtime->regrouper().regroup(std::string(name), min_size)};
}

Group Agent::world() const {
  const auto runtime = core().runtime("a collective");
  runtime->require_founder("world(), and each collective of all workers,");
  return {runtime->mailbox(), runtime->mailbox()->world()};
}

detail::ObjectCall detail::ObjectCall::to_constructor(AgentCore& agent, const Target& owner) {
  return to_constructor(agent.runtime("remote()")->proxies(), owner);
}

Agent& current_agent() {
  const detail::Pool* const pool = detail::Pool::current();
  return (pool != nullptr ? *pool->agent() : detail::AgentCore::default_agent()).handle();
}

Agent& CallContext::agent() const { return call_->session().dispatcher().agent().handle(); }

void init_rpc(Options options) { detail::AgentCore::default_agent().join(std::move(options)); }
void init_rpc() { init_rpc(Options{}); }

Scope::Scope(Options options) : membership_(detail::AgentCore::default_agent().join(std::move(options))) {}
Scope::~Scope() { detail::AgentCore::default_agent().abandon(membership_); }

}  // namespace rollcall
