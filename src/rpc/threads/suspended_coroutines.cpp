#include "rpc/threads/suspended_coroutines.h"

namespace rollcall::detail {

bool SuspendedCoroutines::add(std::uint64_t number, std::coroutine_handle<> coroutine) {
  const std::lock_guard lock(mutex_);
  if (!has_ended_) suspended_.emplace(number, coroutine);
  return !has_ended_;
}

bool SuspendedCoroutines::resume(std::uint64_t number, bool forced) {
  std::unique_lock lock(mutex_);
  if (!is_resuming_ && !forced) return false;
  const auto taken = suspended_.extract(number);
  lock.unlock();
  if (taken) taken.mapped().resume();
  return true;
}

void SuspendedCoroutines::stop_resuming() {
  const std::lock_guard lock(mutex_);
  is_resuming_ = false;
}

void SuspendedCoroutines::keep_for_later(std::shared_ptr<Task> resumption) {
  const std::lock_guard lock(mutex_);
  if (!has_ended_) kept_.push_back(std::move(resumption));
}

std::vector<std::shared_ptr<Task>> SuspendedCoroutines::take_kept() {
  const std::lock_guard lock(mutex_);
  return std::exchange(kept_, {});
}

void SuspendedCoroutines::destroy_all() {
  std::vector<std::shared_ptr<Task>>
      kept;  // Dropped last: they hold calls, which the coroutines may refer to.
  std::unique_lock lock(mutex_);
  while (!suspended_.empty()) {
    const auto innermost = suspended_.extract(std::prev(suspended_.end()));
    lock.unlock();
    innermost.mapped().destroy();
    lock.lock();
  }
  has_ended_ = true;
  kept.swap(kept_);
}

}  // namespace rollcall::detail
