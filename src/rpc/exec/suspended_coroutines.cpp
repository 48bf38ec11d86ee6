#include "rpc/exec/suspended_coroutines.h"

#include <algorithm>

#include "base/log.h"

namespace rollcall::detail {

bool SuspendedCoroutines::add(std::uint64_t number, std::coroutine_handle<> coroutine,
                              std::shared_ptr<FutureState> awaited) {
  const MutexLock lock(mutex_);
  if (!has_ended_) suspended_.emplace(number, Suspended{coroutine, std::move(awaited)});
  return !has_ended_;
}

bool SuspendedCoroutines::resume(std::uint64_t number, bool forced) {
  MutexLock lock(mutex_);
  if (!is_resuming_ && !forced) return false;
  const auto taken = suspended_.extract(number);
  lock.unlock();
  if (taken) taken.mapped().coroutine.resume();
  return true;
}

void SuspendedCoroutines::stop_resuming() {
  const MutexLock lock(mutex_);
  is_resuming_ = false;
}

void SuspendedCoroutines::keep_for_later(std::shared_ptr<Task> resumption) {
  const MutexLock lock(mutex_);
  if (!has_ended_) kept_.push_back(std::move(resumption));
}

std::vector<std::shared_ptr<Task>> SuspendedCoroutines::take_kept() {
  const MutexLock lock(mutex_);
  return std::exchange(kept_, {});
}

void SuspendedCoroutines::destroy_all() {
  // Dropped last: they hold calls, which the coroutines may refer to.
  std::vector<std::shared_ptr<Task>> kept;
  MutexLock lock(mutex_);
  const auto may_go = [](const auto& entry) {
    return !entry.second.awaited->is_coroutine() || entry.second.awaited->is_done();
  };
  int destroyed = 0;
  for (;; ++destroyed) {
    const auto innermost = std::find_if(suspended_.rbegin(), suspended_.rend(), may_go);
    if (innermost == suspended_.rend()) break;
    auto taken = suspended_.extract(innermost->first);
    lock.unlock();
    std::exchange(taken, {}).mapped().coroutine.destroy();
    lock.lock();
  }
  has_ended_ = is_resuming_ = true;
  kept.swap(kept_);
  lock.unlock();
  if (destroyed > 0)
    log_warn("leaving the job has destroyed coroutines that were still suspended: ", destroyed);
}

}  // namespace rollcall::detail
