#include "rpc/exec/pool.h"

#include <pthread.h>

#include "base/cpu.h"
#include "base/fork.h"
#include "base/log.h"
#include "rpc/exec/timings.h"

namespace rollcall::detail {
namespace {

thread_local PoolThread* this_pool_thread = nullptr;

[[gnu::constructor(101)]] void leave_the_pool_on_fork() {
  ::pthread_atfork(nullptr, nullptr, [] { this_pool_thread = nullptr; });
}

struct FallbackPool {
  static std::shared_ptr<Pool> get() {
    FallbackPool& fallback = per_process<FallbackPool>();
    const MutexLock lock(fallback.mutex);
    return fallback.pool.lock();
  }

  Mutex mutex;
  std::weak_ptr<Pool> pool ROLLCALL_GUARDED_BY(mutex);
};

}  // namespace

Pool::Pool(PoolLimits limits, AgentCore* agent, std::string who, std::shared_ptr<Trace> trace)
    : limits_(limits), trace_(std::move(trace)), agent_(agent), waits_(std::move(who)) {
  ::pthread_sigmask(SIG_SETMASK, nullptr, &signal_mask_);
  const MutexLock lock(mutex_);
  add_thread();
}

PoolThread* Pool::this_thread() { return this_pool_thread; }

Pool* Pool::current() { return this_pool_thread != nullptr ? this_pool_thread->pool : nullptr; }

void Pool::set_fallback(std::weak_ptr<Pool> pool) {
  FallbackPool& fallback = per_process<FallbackPool>();
  const MutexLock lock(fallback.mutex);
  fallback.pool = std::move(pool);
}

std::shared_ptr<Pool> Pool::nearest(std::shared_ptr<Pool> preferred) {
  if (preferred && !preferred->is_inherited()) return preferred;
  return current() != nullptr ? current()->weak_from_this().lock() : FallbackPool::get();
}

void Pool::post_anywhere(const std::shared_ptr<Pool>& preferred, std::shared_ptr<Task> task) {
  if (preferred && preferred->post(task)) return;
  if (current() != nullptr && current()->post(task)) return;
  if (const auto fallback = FallbackPool::get(); fallback && fallback->post(task)) return;
  if (run_in_background([task] { task->run(); })) return;
  log_error("cannot start a thread; running a continuation on the thread that completed its future");
  task->run();
}

NeverBlock::Disposer Pool::disposer() {
  return [this](std::shared_ptr<const void> object) {
    std::shared_ptr<Task> task = make_task([object = std::move(object)] {});
    const MutexLock lock(mutex_);
    if (stopping_) return;
    queue_.push_front(std::move(task));
    activity_.begin();
    find_thread();
  };
}

bool Pool::post(std::span<std::shared_ptr<Task>> tasks) {
  if (is_inherited()) return false;
  const MutexLock lock(mutex_);
  if (stopping_) return false;
  activity_.begin(tasks.size());

  for (std::shared_ptr<Task>& task : tasks) queue_.push_back(std::move(task));
  // A pool thread comes back to the queue itself, or else the stall alarm notices.
  if (polling_ || current() != this) find_thread();
  return true;
}

void Pool::expect_long_task() {
  const MutexLock lock(mutex_);
  find_thread();
}

void Pool::expect_tasks_of(Clock::duration each, Clock::duration worth_a_thread) {
  static const int cores = count_usable_cores();
  const MutexLock lock(mutex_);
  if (running_ < cores && each * std::ssize(queue_) > worth_a_thread * running_) find_thread();
}

void Pool::find_thread() {
  if (polling_) {
    if (can_run()) poller_.interrupt();
  } else if (!thread_is_coming_ && !stopping_) {
    try {
      add_thread();
    } catch (const Error& error) {
      out_of_threads_ = true;
      if (std::exchange(warned_of_threads_, true)) return;
      log_without_blocking(LogLevel::error, concat(error.what(), "; calls will wait for a free one"));
    }
  }
}

void Pool::add_thread() {
  if (parked_ > 0) {
    thread_wanted_.notify_one();
  } else {
    Threads added(1);
    added.front().handle = start_thread("rollcall-pool", [this, self = added.begin()] { work(self); });
    threads_.splice(threads_.end(), added);
  }
  thread_is_coming_ = true;
  out_of_threads_ = false;
}

void Pool::work(Threads::iterator self) {
  self->pool = this;
  this_pool_thread = &*self;
  ::pthread_sigmask(SIG_SETMASK, &signal_mask_, nullptr);
  MutexLock lock(mutex_);
  thread_is_coming_ = false;
  while (!stopping_) {
    if (!polling_ && (poll_overdue_ || !can_run())) {
      poll_for_tasks(lock);
      if (can_run()) run_next_task(*self, lock);
    } else if (can_run()) {
      run_next_task(*self, lock);
    } else if (poller_.has_delayed_output()) {
      lock.unlock();
      poller_.flush_delayed();
      lock.lock();
    } else if (!park(lock)) {
      break;
    }
  }
  std::thread previous = std::exchange(last_ended_, std::move(self->handle));
  this_pool_thread = nullptr;  // The destructors of thread-local objects, which run later, are in no pool.
  threads_.erase(self);
  changed_.notify_all();
  lock.unlock();
  if (previous.joinable()) previous.join();
}

void Pool::poll_for_tasks(Lock& lock) {
  polling_ = true;
  poll_overdue_ = false;
  poller_.clear_interrupt();
  const bool is_behind = can_run();
  if (is_behind) poller_.interrupt();  // Tasks are waiting, so it polls each source only once.
  if (queue_.empty()) starved_.store(false, std::memory_order_relaxed);
  lock.unlock();
  poller_.flush_delayed();
  const TimePoint polled = [this] {
    const NeverBlock never_block(disposer());
    return poller_.run();
  }();
  lock.lock();
  polling_ = false;
  if (!is_behind && !stall_alarm_.is_set_beyond(polled + kLongestPoolStall / 3))
    stall_alarm_.set(polled + kLongestPoolStall);
}

void Pool::run_next_task(PoolThread& self, Lock& lock) {
  std::shared_ptr<Task> task = std::move(queue_.front());
  queue_.pop_front();
  ++running_;
  ++started_;
  self.is_running = true;
  if (!stall_alarm_.is_set()) stall_alarm_.set(Clock::now() + kLongestPoolStall);
  lock.unlock();
  task->run();
  task.reset();
  if (is_inherited()) end_forked_task();
  lock.lock();
  // While tasks are queued the worker is not idle anyway, so the units of a burst end together.
  ++units_to_end_;
  if (queue_.empty()) activity_.end(std::exchange(units_to_end_, 0));
  free_slot(self);
  if (awaited_) changed_.notify_all();
}

bool Pool::park(Lock& lock) {
  ++parked_;
  const bool wanted = thread_wanted_.wait_for(
      lock, kLongestPoolIdle, [this]() ROLLCALL_REQUIRES(mutex_) { return thread_is_coming_ || stopping_; });
  --parked_;
  thread_is_coming_ = false;
  return wanted;
}

void Pool::relieve_stall() {
  poller_.flush_delayed();
  const MutexLock lock(mutex_);
  if (polling_ && !can_run()) return stall_alarm_.clear();
  poll_overdue_ = !polling_;
  find_thread();
  stall_alarm_.set(Clock::now() + kLongestPoolStall / 2);
}

void Pool::wait_for_tasks() {
  BlockingWait wait({"handler", "to leave the job, for handlers or continuations that have not returned"},
                    &waits_);
  MutexLock lock(mutex_);
  awaited_ = true;
  const TimePoint start = Clock::now();
  const auto is_over = [this]() ROLLCALL_REQUIRES(mutex_) { return is_quiet() || frozen_; };
  while (!wait.until(changed_, lock, is_over, Clock::now() + kLeavingCheckInterval)) {
    // A handler may be waiting for a suspended coroutine: for its future, or for something that it holds.
    if (blocked_ == 0 && Clock::now() - start < kLeavingResumeDelay) continue;
    lock.unlock();
    std::vector<std::shared_ptr<Task>> resumptions = coroutines_->take_kept();
    if (!resumptions.empty()) post(resumptions);
    lock.lock();
  }
}

void Pool::stop() {
  MutexLock lock(mutex_);
  awaited_ = true;
  changed_.wait(lock, [this]() ROLLCALL_REQUIRES(mutex_) { return is_quiet() || frozen_; });
  stopping_ = true;
  thread_wanted_.notify_all();
  poller_.interrupt();
  changed_.wait(lock, [this]() ROLLCALL_REQUIRES(mutex_) { return threads_.empty(); });
  std::thread last = std::move(last_ended_);
  lock.unlock();
  if (last.joinable()) last.join();
  timers_.stop();
  poller_.forget_hot();
  unobserved_failures_.log_counts({});
}

void Pool::thaw() {
  const MutexLock lock(mutex_);
  if (std::exchange(frozen_, false)) find_thread();
}

void Pool::freeze() {
  MutexLock lock(mutex_);
  frozen_ = true;
  awaited_ = true;
  const int own = current() == this ? 1 : 0;
  changed_.wait_for(lock, kLongestFreezeWait, [&]() ROLLCALL_REQUIRES(mutex_) { return busy() <= own; });
  if (last_ended_.joinable()) last_ended_.detach();  // Nobody will join it if the process exits now.
}

}  // namespace rollcall::detail
