#include "rpc/control/blocking_effects.h"

#include "base/background.h"
#include "membership/records.h"
#include "membership/timings.h"
#include "rpc/control/timings.h"

namespace rollcall::detail {
namespace {

// Nothing if the store cannot say.
std::optional<bool> holds_pass(StoreRunner& store, const std::string& release_key) try {
  const StoreResult missing = store.run({StoreCall::Kind::missing, {release_key}}, {});
  if (missing.error) return std::nullopt;
  if (!missing.strings.empty()) return false;
  const StoreResult release =
      store.run({StoreCall::Kind::get, {release_key}, {}, membership::kPeekTimeout}, {});
  if (release.error) return std::nullopt;
  return Release::decode(release.strings.at(0)).step == Release::Step::pass;
} catch (const Error&) {
  return false;  // The barrier fails over the same malformed record.
}

}  // namespace

void BlockingEffects::use_store(std::shared_ptr<StoreRunner> store) {
  MutexLock lock(mutex_);
  changed_.wait_for(lock, control::kTimeForBackgroundCalls,
                    [this]() ROLLCALL_REQUIRES(mutex_) { return unanswered_.empty(); });
  store_.swap(store);
  lock.unlock();
}

void BlockingEffects::close() {
  use_store(nullptr);
  const MutexLock lock(mutex_);
  post_ = nullptr;
}

void BlockingEffects::run_request(Event request, BlockingWait& wait, Activity& activity) {
  {
    const MutexLock lock(mutex_);
    if (!post_) throw Error(ErrorCode::not_initialized, "this worker has left the job");
    has_request_ = true;
    post_(std::move(request));
  }
  for (;;) {
    const Effect next = take_next();
    if (const auto* const call = std::get_if<effect::CallStore>(&next)) call_store(*call);
    if (const auto* const idleness = std::get_if<effect::AwaitIdleness>(&next))
      await_idleness(*idleness, activity);
    if (const auto* const report = std::get_if<effect::ReportWait>(&next)) wait.log_as(report->text);
    if (const auto* const ended = std::get_if<effect::RequestEnded>(&next)) {
      if (ended->failure) throw Error(*ended->failure);
      return;
    }
  }
}

Effect BlockingEffects::take_next() {
  MutexLock lock(mutex_);
  changed_.wait(lock, [this]() ROLLCALL_REQUIRES(mutex_) { return !for_request_.empty(); });
  Effect next = std::move(for_request_.front());
  for_request_.pop_front();
  return next;
}

void BlockingEffects::add(Effect effect) {
  const auto* const call = std::get_if<effect::CallStore>(&effect);
  const auto* const idleness = std::get_if<effect::AwaitIdleness>(&effect);
  MutexLock lock(mutex_);
  if (call != nullptr || idleness != nullptr)
    unanswered_.try_emplace(call != nullptr ? call->id : idleness->id);
  if (call != nullptr && !call->is_for_request) {
    lock.unlock();
    return start_in_background(*call);
  }
  if (!has_request_) return;  // Only a report, about a store that nobody is waiting for.
  if (const auto* const ended = std::get_if<effect::RequestEnded>(&effect)) {
    has_request_ = false;
    ++requests_ended_;
    last_request_succeeded_ = !ended->failure;
  }
  for_request_.push_back(std::move(effect));
  lock.unlock();
  changed_.notify_all();
}

void BlockingEffects::start_in_background(const effect::CallStore& request) {
  if (run_in_background([self = shared_from_this(), request] { self->call_store(request); })) return;
  const Error shortage(ErrorCode::unavailable, "the system has no thread to use the store with");
  finish(request.id,
         event::StoreAnswered{request.id, {.status = StoreResult::Status::broken, .error = shortage}});
}

void BlockingEffects::cancel(std::uint64_t id) {
  MutexLock lock(mutex_);
  const auto found = unanswered_.find(id);
  if (found == unanswered_.end()) return;
  std::stop_source source = found->second;
  lock.unlock();
  source.request_stop();
}

std::stop_token BlockingEffects::stop_token_of(std::uint64_t id) {
  const MutexLock lock(mutex_);
  return unanswered_[id].get_token();
}

void BlockingEffects::call_store(const effect::CallStore& request) {
  MutexLock lock(mutex_);
  std::shared_ptr<StoreRunner> store = store_;
  lock.unlock();
  StoreResult result{.status = StoreResult::Status::rejected,
                     .error = Error(ErrorCode::cancelled, "the store is closed")};
  if (store) result = std::exchange(store, nullptr)->run(request.call, stop_token_of(request.id));
  finish(request.id, event::StoreAnswered{request.id, std::move(result)});
}

void BlockingEffects::await_idleness(const effect::AwaitIdleness& request, Activity& activity) {
  const auto finished = activity.wait_until_idle(deadline_after(request.timeout), stop_token_of(request.id));
  const std::uint64_t unfinished = finished ? 0 : std::max<std::uint64_t>(activity.unfinished(), 1);
  finish(request.id,
         event::ActivityCounted{request.id, unfinished, finished.value_or(0), activity.unwanted()});
}

void BlockingEffects::finish(std::uint64_t id, Event answer) {
  const MutexLock lock(mutex_);
  unanswered_.erase(id);
  if (post_) post_(std::move(answer));
  changed_.notify_all();
}

std::uint64_t BlockingEffects::next_request() {
  const MutexLock lock(mutex_);
  return requests_ended_ + 1;
}

bool BlockingEffects::has_barrier_opened(std::uint64_t request, const std::string& release_key) {
  MutexLock lock(mutex_);
  while (requests_ended_ < request && store_) {
    std::shared_ptr<StoreRunner> store = store_;
    lock.unlock();
    if (const auto passes = holds_pass(*std::exchange(store, nullptr), release_key)) return *passes;
    lock.lock();
    changed_.wait_for(lock, control::kPauseBeforeAskingAgain);
  }
  return requests_ended_ == request && last_request_succeeded_;
}

}  // namespace rollcall::detail
