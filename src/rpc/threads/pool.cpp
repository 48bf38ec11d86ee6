#include "rpc/threads/pool.h"

#include <bit>
#include <future>

#include "base/log.h"

namespace rollcall::detail {
namespace {

constexpr std::chrono::microseconds kLongestStall{1800};
constexpr std::chrono::seconds kLongestIdle{1};

thread_local Pool* this_thread_pool = nullptr;

struct FallbackPool {
  static FallbackPool& instance() {
    static auto* const fallback = new FallbackPool;  // Never destroyed, as threads may outlive main().
    return *fallback;
  }

  std::shared_ptr<Pool> get() {
    const std::lock_guard lock(mutex);
    return pool.lock();
  }

  std::mutex mutex;
  std::weak_ptr<Pool> pool;
};

}  // namespace

Pool::Pool(PoolLimits limits, AgentCore* agent) : limits_(limits), agent_(agent) {
  ::pthread_sigmask(SIG_SETMASK, nullptr, &signal_mask_);
  const Lock lock(mutex_);
  add_thread();
}

Pool* Pool::current() { return this_thread_pool; }

void Pool::set_fallback(std::weak_ptr<Pool> pool) {
  FallbackPool& fallback = FallbackPool::instance();
  const std::lock_guard lock(fallback.mutex);
  fallback.pool = std::move(pool);
}

void Pool::post_anywhere(const std::shared_ptr<Pool>& preferred, std::shared_ptr<Task> task) {
  if (preferred && preferred->post(task)) return;
  if (current() != nullptr && current()->post(task)) return;
  if (const auto fallback = FallbackPool::instance().get(); fallback && fallback->post(task)) return;
  try {
    // The task may let the process exit, so it waits until its thread has been detached.
    std::promise<void> detached;
    start_thread("rollcall-then", [task, go = detached.get_future().share()] {
      go.wait();
      task->run();
    }).detach();
    detached.set_value();
  } catch (const Error& error) {
    log_error(error.what(), "; running a continuation on the thread that completed its future");
    task->run();
  }
}

bool Pool::post(std::span<std::shared_ptr<Task>> tasks) {
  const Lock lock(mutex_);
  if (stopping_) return false;
  activity_.begin(tasks.size());

  for (std::shared_ptr<Task>& task : tasks) queue_.push_back(std::move(task));
  // A pool thread comes back to the queue itself, or else the stall alarm notices.
  if (polling_ || current() != this) find_thread();
  return true;
}

void Pool::expect_long_task() {
  const Lock lock(mutex_);
  find_thread();
}

Pool::Blocked::Blocked() : pool_(current()) {
  if (pool_ == nullptr) return;
  const Lock lock(pool_->mutex_);
  // Tasks that were running when the limit was reached may all still wait; beyond that, none is replaced.
  if (pool_->blocked_ - pool_->limits_.running >= pool_->limits_.blocked) {
    pool_->find_thread();
    pool_ = nullptr;
    return;
  }
  ++pool_->blocked_;
  --pool_->running_;
  pool_->find_thread();
}

Pool::Blocked::~Blocked() {
  if (pool_ == nullptr) return;
  const Lock lock(pool_->mutex_);
  --pool_->blocked_;
  ++pool_->running_;
}

void Pool::find_thread() {
  if (polling_) {
    if (can_run()) poller_.interrupt();
  } else if (!summoned_ && !stopping_) {
    try {
      add_thread();
    } catch (const Error& error) {
      if (!std::exchange(out_of_threads_, true)) log_error(error.what(), "; calls will wait for a free one");
    }
  }
}

void Pool::add_thread() {
  if (parked_ > 0) {
    wanted_.notify_one();
  } else {
    Threads added(1);
    added.front() = start_thread("rollcall-pool", [this, self = added.begin()] { work(self); });
    threads_.splice(threads_.end(), added);
  }
  summoned_ = true;
}

void Pool::work(Threads::iterator self) {
  this_thread_pool = this;
  ::pthread_sigmask(SIG_SETMASK, &signal_mask_, nullptr);
  Lock lock(mutex_);
  summoned_ = false;
  while (!stopping_) {
    if (!polling_ && (poll_overdue_ || !can_run())) {
      take_turn_polling(lock);
      if (can_run()) run_next_task(lock);
    } else if (can_run()) {
      run_next_task(lock);
    } else if (poller_.holds_output()) {
      lock.unlock();
      poller_.release_held();
      lock.lock();
    } else if (!park(lock)) {
      break;
    }
  }
  std::thread previous = std::exchange(retired_, std::move(*self));
  threads_.erase(self);
  changed_.notify_all();
  lock.unlock();
  if (previous.joinable()) previous.join();
  this_thread_pool = nullptr;  // The destructors of thread-local objects run after this.
}

void Pool::take_turn_polling(Lock& lock) {
  polling_ = true;
  poll_overdue_ = false;
  poller_.clear_interrupt();
  const bool is_behind = can_run();
  if (is_behind) poller_.interrupt();  // Once round only.
  lock.unlock();
  poller_.release_held();
  const TimePoint polled = poller_.run();
  lock.lock();
  polling_ = false;
  if (!is_behind && !stall_alarm_.is_set_beyond(polled + kLongestStall / 3))
    stall_alarm_.set(polled + kLongestStall);
}

void Pool::run_next_task(Lock& lock) {
  std::shared_ptr<Task> task = std::move(queue_.front());
  queue_.pop_front();
  ++running_;
  ++started_;
  if (!stall_alarm_.is_set()) stall_alarm_.set(Clock::now() + kLongestStall);
  lock.unlock();
  task->run();
  task.reset();
  activity_.end();
  lock.lock();
  --running_;
  if (awaited_) changed_.notify_all();
}

bool Pool::park(Lock& lock) {
  ++parked_;
  const bool wanted = wanted_.wait_for(lock, kLongestIdle, [this] { return summoned_ || stopping_; });
  --parked_;
  summoned_ = false;
  return wanted;
}

void Pool::relieve_stall() {
  poller_.release_held();
  const Lock lock(mutex_);
  if (polling_ && !can_run()) return stall_alarm_.clear();
  poll_overdue_ = !polling_;
  find_thread();
  stall_alarm_.set(Clock::now() + kLongestStall / 2);
}

void Pool::warn_if_stuck() {
  Lock lock(mutex_);
  const bool stuck = !queue_.empty() && !frozen_ && started_ == started_when_stuck_;
  started_when_stuck_ = started_;
  const unsigned seconds = seconds_stuck_ = stuck ? seconds_stuck_ + 1 : 0;
  const std::size_t waiting = queue_.size();
  lock.unlock();
  if (seconds % 10 != 0 || !std::has_single_bit(seconds / 10)) return;
  log_warn(
      "all ", limits_.running, " handler threads have been busy for ", seconds, " s, and ", waiting,
      " calls or continuations wait; raise ROLLCALL_HANDLER_THREADS, or return a Future instead of blocking");
}

void Pool::wait_for_tasks() {
  Lock lock(mutex_);
  awaited_ = true;
  for (std::chrono::seconds patience{10};
       !changed_.wait_for(lock, patience, [this] { return is_quiet() || frozen_; }); patience *= 2) {
    const int busy = running_ + blocked_;
    lock.unlock();
    log_warn("leaving the job, but ", busy, " handlers or continuations have not returned yet");
    lock.lock();
  }
}

void Pool::stop() {
  Lock lock(mutex_);
  awaited_ = true;
  changed_.wait(lock, [this] { return is_quiet() || frozen_; });
  stopping_ = true;
  wanted_.notify_all();
  poller_.interrupt();
  changed_.wait(lock, [this] { return threads_.empty(); });
  std::thread last = std::move(retired_);
  lock.unlock();
  if (last.joinable()) last.join();
  timers_.stop();
  poller_.forget_hot();
}

void Pool::thaw() {
  const Lock lock(mutex_);
  if (std::exchange(frozen_, false)) find_thread();
}

void Pool::freeze() {
  Lock lock(mutex_);
  frozen_ = true;
  awaited_ = true;
  const int own = current() == this ? 1 : 0;
  changed_.wait_for(lock, std::chrono::milliseconds(500), [&] { return running_ + blocked_ <= own; });
}

}  // namespace rollcall::detail
