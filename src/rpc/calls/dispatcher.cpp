#include "rpc/calls/dispatcher.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/fork.h"
#include "base/text.h"
#include "rpc/calls/pull_function.h"

namespace rollcall::detail {
namespace {

// The calls whose futures were pending when their worker left. A handler's own captures may hold the promise,
// and then only this list shows a leak checker that the call is kept on purpose.
struct OutlivingCalls {
  static void add(const IncomingCall* call) {
    OutlivingCalls& all = per_process<OutlivingCalls>();
    const MutexLock lock(all.mutex);
    all.calls.insert(call);
  }

  static void remove(const IncomingCall* call) {
    OutlivingCalls& all = per_process<OutlivingCalls>();
    const MutexLock lock(all.mutex);
    all.calls.erase(call);
  }

  Mutex mutex;
  std::unordered_set<const IncomingCall*> calls ROLLCALL_GUARDED_BY(mutex);
};

}  // namespace

Dispatcher::Dispatcher(std::shared_ptr<AgentCore> agent, std::shared_ptr<Pool> pool,
                       std::shared_ptr<Handlers> handlers, const CallLimits& limits)
    : agent_(std::move(agent)),
      pool_(std::move(pool)),
      handlers_(std::move(handlers)),
      limits_(limits),
      budget_{static_cast<std::int64_t>(std::min(limits.queued_bytes, std::uint64_t{1} << 62))} {}

void* Dispatcher::find_service(const std::type_info& type) const {
  if (Pool::current() == pool_.get()) {
    for (const auto& [listed, service] : services_) {
      if (*listed == type) return service;
    }
  }
  throw Error(ErrorCode::not_initialized, "this worker has left the job");
}

void Dispatcher::enter(Stage stage) {
  MutexLock lock(mutex_);
  change_stage(stage, lock);
}

void Dispatcher::begin_serving() {
  MutexLock lock(mutex_);
  if (stage_ == Stage::joining) change_stage(Stage::serving, lock);
}

void Dispatcher::change_stage(Stage stage, std::unique_lock<std::mutex>& lock) {
  stage_ = stage;
  std::vector<std::shared_ptr<Task>> early = std::exchange(early_calls_, {});
  lock.unlock();
  if (!early.empty()) pool_->post(early);
}

bool Dispatcher::hold_while_joining(std::shared_ptr<Task> call) {
  const MutexLock lock(mutex_);
  if (stage_ != Stage::joining) return false;
  early_calls_.push_back(std::move(call));
  return true;
}

bool Dispatcher::is_lost(const ProcessId& caller) const {
  const auto latest = lost_callers_.find(caller.rank);
  return latest != lost_callers_.end() && caller.incarnation <= latest->second;
}

void Dispatcher::add_session(const std::shared_ptr<Session>& session) {
  MutexLock lock(mutex_);
  std::erase_if(sessions_, [](const std::weak_ptr<Session>& entry) { return entry.expired(); });
  sessions_.push_back(session);
  const bool unwanted = stopped_ || is_lost(session->caller_process());
  lock.unlock();
  if (unwanted) session->close();
}

std::vector<std::shared_ptr<Session>> Dispatcher::sessions() {
  std::vector<std::shared_ptr<Session>> alive;
  const MutexLock lock(mutex_);
  for (const std::weak_ptr<Session>& entry : sessions_) {
    if (auto session = entry.lock()) alive.push_back(std::move(session));
  }
  return alive;
}

void Dispatcher::forget_caller(const ProcessId& process) {
  {
    const MutexLock lock(mutex_);
    lost_callers_[process.rank] = process.incarnation;
    for (auto& [call, deferred] : deferred_) {
      if (call->session().caller_process() != process) continue;
      count(deferred, -1);
      deferred.holds_up_shutdown = false;
    }
  }
  for (const auto& session : sessions()) {
    if (session->caller_process() == process) session->close();
  }
}

void Dispatcher::stop() {
  decltype(deferred_) deferred;
  {
    const MutexLock lock(mutex_);
    stopped_ = true;
    deferred.swap(deferred_);
    for (const auto& [call, entry] : deferred) OutlivingCalls::add(call);
  }
  for (const auto& [call, entry] : deferred) entry.call->end_without_reply();
  for (const auto& session : sessions()) session->close();
}

void Dispatcher::count(const Deferred& deferred, int change) {
  if (!deferred.holds_up_shutdown) return;
  Activity& activity = pool_->activity();
  if (!deferred.is_wanted) {
    activity.add_unwanted(change);
  } else if (change > 0) {
    activity.begin();
  } else {
    activity.end();
  }
}

void Dispatcher::add_deferred(const std::shared_ptr<IncomingCall>& call) {
  MutexLock lock(mutex_);
  if (stopped_) {
    OutlivingCalls::add(call.get());
    lock.unlock();
    return call->end_without_reply();
  }
  // Whether shutdown() waits for a stream is for its consumer to decide.
  const bool holds_up_shutdown =
      !is_lost(call->session().caller_process()) && call->header().function != kPullFunction.hash;
  count(deferred_.emplace(call.get(), Deferred{call, holds_up_shutdown}).first->second, +1);
}

void Dispatcher::note_unwanted(const IncomingCall& call) {
  const MutexLock lock(mutex_);
  const auto found = deferred_.find(&call);
  if (found == deferred_.end()) return;
  const Deferred before = found->second;
  found->second.is_wanted = false;
  count(found->second, +1);
  count(before, -1);
  handlers_->add_unwanted_bytes(call.lease(), call.credit());
}

void Dispatcher::finish_deferred(IncomingCall& call) {
  MutexLock lock(mutex_);
  const auto taken = deferred_.extract(&call);
  if (!taken) {
    lock.unlock();
    OutlivingCalls::remove(&call);
    return call.drop_deferred();
  }
  count(taken.mapped(), -1);  // The task that runs this is a unit of activity too.
  if (!taken.mapped().is_wanted) handlers_->add_unwanted_bytes(call.lease(), -call.credit());
  lock.unlock();
  call.finish_deferred();
}

std::vector<std::shared_ptr<IncomingCall>> Dispatcher::awaited_results() {
  std::vector<std::shared_ptr<IncomingCall>> calls;
  const MutexLock lock(mutex_);
  for (const auto& [call, deferred] : deferred_) {
    if (deferred.is_wanted && deferred.holds_up_shutdown) calls.push_back(deferred.call);
  }
  return calls;
}

std::string Dispatcher::describe_unwanted() {
  std::map<std::string, int> counts;
  const MutexLock lock(mutex_);
  for (const auto& [call, deferred] : deferred_) {
    if (!deferred.is_wanted && deferred.holds_up_shutdown) ++counts[call->lease().entry->name];
  }
  std::string text;
  for (const auto& [function, calls] : counts)
    text += concat(text.empty() ? "" : ", ", calls, " of ", quote(function));
  return text;
}

}  // namespace rollcall::detail
