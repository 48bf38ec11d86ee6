#include "rpc/agent_core.h"

#include "base/text.h"
#include "rpc/calls/registry.h"
#include "rpc/runtime.h"

namespace rollcall::detail {

AgentCore& AgentCore::default_agent() {
  static auto* const agent = new AgentCore({});
  return *agent;
}

void AgentCore::set_phase(Phase phase, std::shared_ptr<Runtime> runtime) {
  const std::lock_guard lock(mutex_);
  phase_ = phase;
  runtime_.swap(runtime);
  phase_changed_.notify_all();
}

std::uint64_t AgentCore::join(const std::optional<Options>& options) {
  check_registrations();
  std::unique_lock lock(mutex_);
  if (phase_ != Phase::outside) {
    throw Error(ErrorCode::invalid_argument,
                "this worker is in a job already; call shutdown() before joining again");
  }
  phase_ = Phase::joining;
  const std::uint64_t stay = ++stays_;
  lock.unlock();
  std::shared_ptr<Runtime> runtime;
  try {
    runtime = std::make_shared<Runtime>(options.value_or(options_), *this, handlers_, callbacks_);
    set_phase(Phase::joining, runtime);
    runtime->join();
  } catch (...) {
    if (runtime) runtime->leave();
    callbacks_.reset(false);  // What was served and subscribed stays for the next try.
    set_phase(Phase::outside, nullptr);
    throw;
  }
  if (this == &default_agent()) Pool::set_fallback(runtime->pool());
  set_phase(Phase::joined, runtime);
  return stay;
}

void AgentCore::shutdown(ShutdownOptions options) {
  if (runs_this_thread()) {
    throw Error(ErrorCode::invalid_argument,
                "shutdown() was called from a handler or continuation, where it would wait for itself");
  }
  std::unique_lock lock(mutex_);
  if (phase_ != Phase::joined) {
    throw Error(ErrorCode::not_initialized, "shutdown() was called before init_rpc, or a second time");
  }
  phase_ = Phase::leaving;
  const std::shared_ptr<Runtime> runtime = runtime_;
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
  std::unique_lock lock(mutex_);
  const auto is_meant = [&] { return !stay || stay == stays_; };
  phase_changed_.wait(lock,
                      [&] { return !is_meant() || phase_ == Phase::outside || phase_ == Phase::joined; });
  if (!is_meant() || phase_ != Phase::joined) return;
  phase_ = Phase::leaving;
  const std::shared_ptr<Runtime> runtime = runtime_;
  lock.unlock();
  runtime->leave();
  end_stay();
}

void AgentCore::end_stay() {
  handlers_->clear();
  callbacks_.reset(true);
  set_phase(Phase::outside, nullptr);
}

std::shared_ptr<Runtime> AgentCore::find_runtime() const {
  const std::lock_guard lock(mutex_);
  // Handlers may start as soon as any worker has passed the first barrier, which may be before this one has.
  return phase_ != Phase::joining || runs_this_thread() ? runtime_ : nullptr;
}

std::shared_ptr<Runtime> AgentCore::runtime(std::string_view what) const {
  if (std::shared_ptr<Runtime> found = find_runtime()) return found;
  throw Error(ErrorCode::not_initialized,
              concat(what, " needs a job: call init_rpc (or Agent::join) first, and not after shutdown()"));
}

Stats AgentCore::stats() const {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Runtime> runtime = runtime_;
  lock.unlock();
  return runtime ? runtime->stats() : Stats();
}

}  // namespace rollcall::detail
