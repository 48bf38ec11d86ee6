#include "rpc/agent/agent_core.h"

#include "base/log.h"
#include "rpc/agent/runtime.h"
#include "rpc/calls/library_copies.h"
#include "rpc/calls/registry.h"

namespace rollcall::detail {

AgentCore::OfProcess::OfProcess(const OfProcess* parents) {
  if (parents == nullptr) return;
  stays = parents->stays;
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
  OfProcess& own = own_.get();
  const std::lock_guard lock(own.mutex);
  own.phase = phase;
  own.runtime.swap(runtime);
  own.phase_changed.notify_all();
}

std::uint64_t AgentCore::join(const std::optional<Options>& options) {
  check_registrations();
  OfProcess& own = own_.get();
  std::unique_lock lock(own.mutex);
  if (own.phase != Phase::outside) {
    throw Error(ErrorCode::invalid_argument,
                "this worker is in a job already; call shutdown() before joining again");
  }
  own.phase = Phase::joining;
  const std::uint64_t stay = ++own.stays;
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
  if (const std::string advice = advice_on_copies(); !advice.empty())
    log_warn("calls from a plugin may fail", advice);
  return stay;
}

void AgentCore::shutdown(ShutdownOptions options) {
  if (runs_this_thread()) {
    throw Error(ErrorCode::invalid_argument,
                "shutdown() was called from a handler or continuation, where it would wait for itself");
  }
  OfProcess& own = own_.get();
  std::unique_lock lock(own.mutex);
  if (own.phase != Phase::joined) {
    throw Error(ErrorCode::not_initialized, "shutdown() was called before init_rpc, or a second time");
  }
  own.phase = Phase::leaving;
  const std::shared_ptr<Runtime> runtime = own.runtime;
  lock.unlock();
  try {
    runtime->shutdown(options);
  } catch (...) {
    end_stay();
    throw;
  }
  end_stay();
}

void AgentCore::abandon(std::optional<std::uint64_t> stay) {
  OfProcess& own = own_.get();
  std::unique_lock lock(own.mutex);
  const auto is_meant = [&] { return !stay || stay == own.stays; };
  own.phase_changed.wait(
      lock, [&] { return !is_meant() || own.phase == Phase::outside || own.phase == Phase::joined; });
  if (!is_meant() || own.phase != Phase::joined) return;
  own.phase = Phase::leaving;
  const std::shared_ptr<Runtime> runtime = own.runtime;
  lock.unlock();
  runtime->leave();
  end_stay();
}

void AgentCore::retire() {
  abandon();
  handlers().clear();
  callbacks().reset(true);
  options_.reset();
}

void AgentCore::end_stay() {
  handlers().clear();
  callbacks().reset(true);
  set_phase(Phase::outside, nullptr);
}

std::shared_ptr<Runtime> AgentCore::find_runtime() const {
  OfProcess& own = own_.get();
  const std::lock_guard lock(own.mutex);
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
  OfProcess& own = own_.get();
  std::unique_lock lock(own.mutex);
  const std::shared_ptr<Runtime> runtime = own.runtime;
  lock.unlock();
  return runtime ? runtime->stats() : Stats();
}

}  // namespace rollcall::detail
