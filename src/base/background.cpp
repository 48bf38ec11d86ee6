#include "base/background.h"

#include <condition_variable>
#include <deque>

#include "base/fork.h"
#include "base/mutex.h"
#include "base/system.h"
#include "base/timings.h"

namespace rollcall::detail {
namespace {

thread_local const NeverBlock* innermost_never_block = nullptr;

// While tasks wait, one thread is kept spare. It takes a task at once if few are running, and otherwise only
// when none has started for a while, which may mean that the running ones wait for the queued ones.
class BackgroundThreads {
 public:
  bool post(std::function<void()> task) {
    const MutexLock lock(mutex_);
    if (!keep_one_spare() && running_ == 0) return false;
    queue_.push_back(std::move(task));
    if (running_ < kUsualThreads) wanted_.notify_one();
    return true;
  }

 private:
  static constexpr int kUsualThreads = 4;

  bool keep_one_spare() ROLLCALL_REQUIRES(mutex_) {
    if (spare_ > 0) return true;
    try {
      start_thread("rollcall-spare", [this] { work(); }).detach();
    } catch (const SystemError&) {
      return false;
    }
    ++spare_;
    return true;
  }

  void work() {
    MutexLock lock(mutex_);
    for (;;) {
      const std::uint64_t started = started_;
      const bool has_room = wanted_.wait_for(
          lock, kLongestBackgroundStall,
          [this]() ROLLCALL_REQUIRES(mutex_) { return !queue_.empty() && running_ < kUsualThreads; });
      if (queue_.empty()) break;
      if (has_room || started == started_) run_next(lock);
    }
    --spare_;
  }

  void run_next(std::unique_lock<std::mutex>& lock) ROLLCALL_REQUIRES(mutex_) {
    std::function<void()> task = std::move(queue_.front());
    queue_.pop_front();
    ++started_;
    ++running_;
    --spare_;
    if (!queue_.empty() && keep_one_spare()) wanted_.notify_one();
    lock.unlock();
    std::exchange(task, nullptr)();
    if (process_.is_inherited()) end_forked_task();
    lock.lock();
    --running_;
    ++spare_;
  }

  const ProcessTag process_;
  Mutex mutex_;
  std::deque<std::function<void()>> queue_ ROLLCALL_GUARDED_BY(mutex_);
  std::condition_variable wanted_;
  int running_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  int spare_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  std::uint64_t started_ ROLLCALL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

bool run_in_background(std::function<void()> task) {
  return per_process<BackgroundThreads>().post(std::move(task));
}

NeverBlock::NeverBlock(Disposer disposer)
    : disposer_(std::move(disposer)), outer_(std::exchange(innermost_never_block, this)) {}

NeverBlock::~NeverBlock() { innermost_never_block = outer_; }

bool NeverBlock::applies_here() { return innermost_never_block != nullptr; }

void NeverBlock::release(std::shared_ptr<const void> object) noexcept try {
  if (!applies_here()) return;
  if (innermost_never_block->disposer_) return innermost_never_block->disposer_(std::move(object));
  run_in_background([object = std::move(object)] {});
} catch (const std::bad_alloc&) {
  // The object has been dropped on this thread, which is all that is left to do.
}

}  // namespace rollcall::detail
