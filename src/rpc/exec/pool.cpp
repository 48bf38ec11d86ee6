#include "rpc/exec/pool.h"

#include <pthread.h>

#include "base/fork.h"
#include "base/log.h"

namespace rollcall::detail {
namespace {

constexpr std::chrono::microseconds kLongestStall{1800};
constexpr std::chrono::seconds kLongestIdle{1};

thread_local Pool* this_thread_pool = nullptr;

[[gnu::constructor(101)]] void leave_the_pool_on_fork() {
  ::pthread_atfork(nullptr, nullptr, [] { this_thread_pool = nullptr; });
}

struct FallbackPool {
  static std::shared_ptr<Pool> get() {
    FallbackPool& fallback = per_process<FallbackPool>();
    const std::lock_guard lock(fallback.mutex);
    return fallback.pool.lock();
  }

  std::mutex mutex;
  std::weak_ptr<Pool> pool;
};

}  // namespace

Pool::Pool(PoolLimits limits, AgentCore* agent, std::string who)
    : limits_(limits), agent_(agent), waits_(std::move(who)) {
  ::pthread_sigmask(SIG_SETMASK, nullptr, &signal_mask_);
  const Lock lock(mutex_);
  add_thread();
}

Pool* Pool::current() { return this_thread_pool; }

Pool::Thread*& Pool::this_thread() {
  thread_local Thread* thread = nullptr;
  return thread;
}

void Pool::set_fallback(std::weak_ptr<Pool> pool) {
  FallbackPool& fallback = per_process<FallbackPool>();
  const std::lock_guard lock(fallback.mutex);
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
    const Lock lock(mutex_);
    if (stopping_) return;
    queue_.push_front(std::move(task));
    activity_.begin();
    find_thread();
  };
}

bool Pool::post(std::span<std::shared_ptr<Task>> tasks) {
  if (is_inherited()) return false;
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

void Pool::find_thread() {
  if (polling_) {
    if (can_run()) poller_.interrupt();
  } else if (!summoned_ && !stopping_) {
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
    wanted_.notify_one();
  } else {
    Threads added(1);
    added.front().handle = start_thread("rollcall-pool", [this, self = added.begin()] { work(self); });
    threads_.splice(threads_.end(), added);
  }
  summoned_ = true;
  out_of_threads_ = false;
}

void Pool::work(Threads::iterator self) {
  this_thread_pool = this;
  this_thread() = &*self;
  ::pthread_sigmask(SIG_SETMASK, &signal_mask_, nullptr);
  Lock lock(mutex_);
  summoned_ = false;
  while (!stopping_) {
    if (!polling_ && (poll_overdue_ || !can_run())) {
      take_turn_polling(lock);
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
  std::thread previous = std::exchange(retired_, std::move(self->handle));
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
  if (queue_.empty()) jammed_.store(false, std::memory_order_relaxed);
  lock.unlock();
  poller_.flush_delayed();
  const TimePoint polled = [this] {
    const NeverBlock never_block(disposer());
    return poller_.run();
  }();
  lock.lock();
  polling_ = false;
  if (!is_behind && !stall_alarm_.is_set_beyond(polled + kLongestStall / 3))
    stall_alarm_.set(polled + kLongestStall);
}

void Pool::run_next_task(Thread& self, Lock& lock) {
  std::shared_ptr<Task> task = std::move(queue_.front());
  queue_.pop_front();
  ++running_;
  ++started_;
  self.is_running = true;
  if (!stall_alarm_.is_set()) stall_alarm_.set(Clock::now() + kLongestStall);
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
  const bool wanted = wanted_.wait_for(lock, kLongestIdle, [this] { return summoned_ || stopping_; });
  --parked_;
  summoned_ = false;
  return wanted;
}

void Pool::relieve_stall() {
  poller_.flush_delayed();
  const Lock lock(mutex_);
  if (polling_ && !can_run()) return stall_alarm_.clear();
  poll_overdue_ = !polling_;
  find_thread();
  stall_alarm_.set(Clock::now() + kLongestStall / 2);
}

void Pool::wait_for_tasks() {
  BlockingWait wait({"handler", "to leave the job, for handlers or continuations that have not returned"},
                    &waits_);
  Lock lock(mutex_);
  awaited_ = true;
  const TimePoint start = Clock::now();
  const auto is_over = [this] { return is_quiet() || frozen_; };
  while (!wait.until(changed_, lock, is_over, Clock::now() + std::chrono::milliseconds(20))) {
    // A handler may be waiting for a suspended coroutine: for its future, or for something that it holds.
    if (blocked_ == 0 && Clock::now() - start < std::chrono::seconds(1)) continue;
    lock.unlock();
    std::vector<std::shared_ptr<Task>> resumptions = coroutines_->take_kept();
    if (!resumptions.empty()) post(resumptions);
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
  unobserved_failures_.log_counts({});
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
  changed_.wait_for(lock, std::chrono::milliseconds(500), [&] { return busy() <= own; });
}

}  // namespace rollcall::detail
