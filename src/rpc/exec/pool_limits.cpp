// How the pool keeps to its limits on running and blocked threads, and bends them where that would deadlock.
#include <pthread.h>

#include "base/log.h"
#include "rpc/exec/pool.h"
#include "rpc/exec/timings.h"

namespace rollcall::detail {
namespace {

constexpr int kMostBusyThreads = 4096;

}  // namespace

Pool::Blocked::Blocked(bool is_nested)
    : pool_(current() != nullptr && this_thread()->is_running ? current() : nullptr), is_nested_(is_nested) {
  if (pool_ == nullptr) return;
  const MutexLock lock(pool_->mutex_);
  ++pool_->blocked_;
  if (is_nested_) ++pool_->in_nested_waits_;
  pool_->free_slot(*this_thread());
  pool_->find_thread();
}

Pool::Blocked::~Blocked() {
  if (pool_ == nullptr) return;
  MutexLock lock(pool_->mutex_);
  --pool_->blocked_;
  if (is_nested_) --pool_->in_nested_waits_;
  pool_->await_slot(lock);
  ++pool_->running_;
  this_thread()->is_running = true;
}

void Pool::free_slot(PoolThread& thread) {
  --running_;
  thread.is_running = false;
  if (resuming_ == 0) return;
  ++slots_freed_;
  slot_freed_.notify_one();
}

void Pool::await_slot(Lock& lock) {
  const auto has_slot = [this]()
                            ROLLCALL_REQUIRES(mutex_) { return running_ < limits_.running + extra_slots_; };
  if (has_slot()) return;
  if (resuming_++ == 0) {
    slots_stuck_since_ = last_slot_check_ = Clock::now();
    slots_freed_at_last_check_ = slots_freed_;
  }
  if (!slot_freed_.wait_for(lock, kSlotCheckInterval, has_slot)) {
    BlockingWait wait({"handler", "for a running handler to make way (ROLLCALL_HANDLER_THREADS)"}, &waits_,
                      Clock::now() - kSlotCheckInterval);
    do {
      add_slots_if_stuck();
    } while (!wait.until(slot_freed_, lock, has_slot, Clock::now() + kSlotCheckInterval));
  }
  --resuming_;
}

void Pool::add_slots_if_stuck() {
  const TimePoint now = Clock::now();
  if (now - last_slot_check_ < kSlotCheckInterval) return;
  last_slot_check_ = now;
  const bool computes = is_computing();
  if (std::exchange(slots_freed_at_last_check_, slots_freed_) != slots_freed_) {
    slots_stuck_since_ = now;
  } else if (!computes || now - slots_stuck_since_ >= kSuspectedDeadlockTime) {
    extra_slots_ = std::max(2 * extra_slots_, running_ - limits_.running + 1);
    slots_stuck_since_ = extra_slots_changed_ = now;
    log_without_blocking(LogLevel::info, concat("no running handler has ended, so ", extra_slots_,
                                                " more may run than ROLLCALL_HANDLER_THREADS says"));
    slot_freed_.notify_all();
  }
}

// Whether a running task has used the processor since the last check.
bool Pool::is_computing() {
  bool any = false;
  for (PoolThread& thread : threads_) {
    clockid_t clock{};
    timespec time{};
    if (::pthread_getcpuclockid(thread.handle.native_handle(), &clock) != 0 ||
        ::clock_gettime(clock, &time) != 0)
      continue;
    const Clock::duration used = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    const Clock::duration lately = used - std::exchange(thread.cpu_time, used);
    any = any || (thread.is_running && lately >= kCpuTimeOfComputing);
  }
  return any;
}

void Pool::throw_if_starved(ErrorCode code) {
  if (current() == nullptr || !current()->starved_.load(std::memory_order_relaxed)) return;
  throw Error(
      code,
      "this worker is overloaded: it can have no more threads, and calls cannot start while its handlers "
      "block on futures; return a Future from the handler instead");
}

void Pool::check_progress() {
  const MutexLock lock(mutex_);
  const TimePoint now = Clock::now();
  if (now - extra_slots_changed_ > kExtraSlotsHalfLife) {
    // The last one stays, since a lock that is held across a nested call will need it again and again.
    extra_slots_ -= extra_slots_ / 2;
    extra_slots_changed_ = now;
  }
  if (!out_of_threads_ && busy() < most_busy_) starved_ = false;
  if (blocked_ == 0) most_busy_ = usual_most_busy();
  // Lanes that no thread is reading may have calls in them.
  const bool has_work = !queue_.empty() || (out_of_threads_ && !polling_);
  if (std::exchange(started_at_last_check_, started_) != started_ || !has_work || frozen_) {
    last_progress_ = now;
    next_warning_after_ = waits_.first_warning();
    return;
  }
  const Duration stuck_for = now - last_progress_;
  if (running_ + resuming_ < limits_.running) {
    if (blocked_ > 0) relieve_starvation(stuck_for);
  } else if (has_limit(next_warning_after_) && stuck_for >= next_warning_after_) {
    next_warning_after_ = 3 * stuck_for;
    log_without_blocking(LogLevel::warn,
                         concat("all ", limits_.running, " handler threads have been busy for ", stuck_for,
                                ", and ", queue_.size(),
                                " calls or continuations wait; raise ROLLCALL_HANDLER_THREADS, or return a "
                                "Future instead of blocking"));
  }
}

void Pool::relieve_starvation(Duration stuck_for) {
  if (out_of_threads_) {
    starved_ = true;
  } else if (busy() < most_busy_) {
    return;
  } else if (most_busy_ >= kMostBusyThreads) {
    if (stuck_for >= kSuspectedDeadlockTime) starved_ = true;
  } else if (in_nested_waits_ > 0 || stuck_for >= kSuspectedDeadlockTime) {
    most_busy_ = std::min(2 * most_busy_, kMostBusyThreads);
    last_progress_ = Clock::now();
    log_without_blocking(LogLevel::warn,
                         concat(blocked_, " handlers are blocked, and may be waiting for the ", queue_.size(),
                                " calls or continuations that cannot start; allowing ", most_busy_,
                                " threads. A handler that returns a Future needs none"));
    find_thread();
  }
}

}  // namespace rollcall::detail
