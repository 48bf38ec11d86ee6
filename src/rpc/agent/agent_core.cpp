#include "rpc/agent/agent_core.h"

#include "base/log.h"
#include "rpc/agent/runtime.h"
#include "rpc/calls/library_copies.h"
#include "rpc/calls/registry.h"

namespace rollcall::detail {

AgentCore::ProcessState::ProcessState(const ProcessState* parents) {
  if (parents == nullptr) return;
  joins = parents->joins;
  parent_was_in_job = parents->phase != Phase::outside;
  if (parent_was_in_job) return;
  handlers = parents->handlers;
  callbacks = parents->callbacks;
}

AgentCore& AgentCore::default_agent() {
  static auto* const agent = new std::shared_ptr(std::make_shared<AgentCore>(Options{}));
  return **agent;
}

void AgentCore::set_phase(Phase phase, std::shared_ptr<Runtime> runtime) {
  ProcessState& own = own_.get();
  const SpinMutexLock lock(own.mutex);
  own.phase = phase;
  own.runtime.swap(runtime);
  own.phase_changed.notify_all();
}

std::uint64_t AgentCore::join(const std::optional<Options>& options) {
  check_registrations();
  ProcessState& own = own_.get();
  SpinMutexLock lock(own.mutex);
  if (own.phase != Phase::outside) {
    throw Error(ErrorCode::invalid_argument,
                "this worker is in a job already; call shutdown() before joining again");
  }
  own.phase = Phase::joining;
  const std::uint64_t join_number = ++own.joins;
  lock.unlock();
  std::shared_ptr<Runtime> runtime;
  try {
    if (!options_) throw Error(ErrorCode::not_initialized, "this Agent has been destroyed");
    runtime = std::make_shared<Runtime>(options.value_or(*options_), *this, own.handlers, *own.callbacks);
    set_phase(Phase::joining, runtime);
    runtime->join();
  } catch (...) {
    if (runtime) runtime->leave();
    own.callbacks->reset(false);  // What was served and subscribed stays for the next try.
    set_phase(Phase::outside, nullptr);
    throw;
  }
  if (this == &default_agent()) Pool::set_fallback(runtime->pool());
  set_phase(Phase::joined, runtime);
  runtime->serve_calls();
  if (const std::string advice = advice_on_copies(); !advice.empty())
    log_warn("calls from a plugin may fail", advice);
  return join_number;
}

std::shared_ptr<Runtime> AgentCore::begin_leaving(const char* function, bool job_goes_on) {
  if (runs_this_thread()) {
    throw Error(
        ErrorCode::invalid_argument,
        concat(function, " was called from a handler or continuation, where it would wait for itself"));
  }
  ProcessState& own = own_.get();
  const SpinMutexLock lock(own.mutex);
  if (own.phase != Phase::joined) {
    throw Error(ErrorCode::not_initialized,
                concat(function, " was called before init_rpc, or a second time"));
  }
  if (job_goes_on) own.runtime->check_may_withdraw();
  own.phase = Phase::leaving;
  return own.runtime;
}

void AgentCore::shutdown(ShutdownOptions options) {
  const std::shared_ptr<Runtime> runtime = begin_leaving("shutdown()", false);
  try {
    runtime->shutdown(options);
  } catch (...) {
    finish_leaving();
    throw;
  }
  finish_leaving();
}

void AgentCore::leave() {
  const std::shared_ptr<Runtime> runtime = begin_leaving("leave()", true);
  try {
    runtime->withdraw();
  } catch (...) {
    finish_leaving();
    throw;
  }
  finish_leaving();
}

void AgentCore::abandon(std::optional<std::uint64_t> join_number) {
  ProcessState& own = own_.get();
  SpinMutexLock lock(own.mutex);
  for (;; own.phase_changed.wait(lock)) {
    if ((join_number && join_number != own.joins) || own.phase == Phase::outside) return;
    if (own.phase == Phase::joined) break;
  }
  own.phase = Phase::leaving;
  const std::shared_ptr<Runtime> runtime = own.runtime;
  lock.unlock();
  runtime->leave();
  finish_leaving();
}

void AgentCore::release() {
  abandon();
  handlers().clear();
  callbacks().reset(true);
  options_.reset();
}

void AgentCore::finish_leaving() {
  handlers().clear();
  callbacks().reset(true);
  set_phase(Phase::outside, nullptr);
}

std::shared_ptr<Runtime> AgentCore::find_runtime() const {
  ProcessState& own = own_.get();
  const SpinMutexLock lock(own.mutex);
  // Handlers may start as soon as any worker has passed the first barrier, which may be before this one has.
  return own.phase != Phase::joining || runs_this_thread() ? own.runtime : nullptr;
}

std::shared_ptr<Runtime> AgentCore::runtime(std::string_view what) const {
  if (std::shared_ptr<Runtime> found = find_runtime()) return found;
  if (own_.get().parent_was_in_job) throw inherited_error(concat(what, " needs a job, and this worker's"));
  throw Error(ErrorCode::not_initialized,
              concat(what, " needs a job: call init_rpc (or Agent::join) first, and not after shutdown()",
                     advice_on_copies()));
}

Stats AgentCore::stats() const {
  ProcessState& own = own_.get();
  SpinMutexLock lock(own.mutex);
  const std::shared_ptr<Runtime> runtime = own.runtime;
  lock.unlock();
  return runtime ? runtime->stats() : Stats();
}

}  // namespace rollcall::detail
