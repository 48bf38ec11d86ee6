// How the pool keeps to its limits on running and blocked threads, and bends them where that would deadlock.
#include <pthread.h>

#include "base/log.h"
#include "rpc/exec/pool.h"

namespace rollcall::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeBetweenLooksAtSlots = 500ms;
constexpr auto kOverdraftHalfLife = 1min;
constexpr auto kCpuTimeOfComputing = 5ms;

// What may be a deadlock, but is more likely slow work, gets this long to end by itself.
constexpr auto kBenefitOfTheDoubt = 10s;
constexpr int kMostBusyThreads = 4096;

}  // namespace

Pool::Blocked::Blocked(bool is_nested)
    : pool_(current() != nullptr && this_thread()->is_running ? current() : nullptr), is_nested_(is_nested) {
  if (pool_ == nullptr) return;
  const Lock lock(pool_->mutex_);
  ++pool_->blocked_;
  if (is_nested_) ++pool_->in_nested_waits_;
  pool_->free_slot(*this_thread());
  pool_->find_thread();
}

Pool::Blocked::~Blocked() {
  if (pool_ == nullptr) return;
  Lock lock(pool_->mutex_);
  --pool_->blocked_;
  if (is_nested_) --pool_->in_nested_waits_;
  pool_->await_slot(lock);
  ++pool_->running_;
  this_thread()->is_running = true;
}

void Pool::free_slot(Thread& thread) {
  --running_;
  thread.is_running = false;
  if (resuming_ == 0) return;
  ++slots_freed_;
  slot_freed_.notify_one();
}

void Pool::await_slot(Lock& lock) {
  const auto has_slot = [this] { return running_ < limits_.running + overdraft_; };
  if (has_slot()) return;
  if (resuming_++ == 0) {
    slots_stuck_since_ = last_look_at_slots_ = Clock::now();
    slots_freed_at_last_look_ = slots_freed_;
  }
  if (!slot_freed_.wait_for(lock, kTimeBetweenLooksAtSlots, has_slot)) {
    BlockingWait wait({"handler", "for a running handler to make way (ROLLCALL_HANDLER_THREADS)"}, &waits_,
                      Clock::now() - kTimeBetweenLooksAtSlots);
    do {
      overdraw_if_stuck();
    } while (!wait.until(slot_freed_, lock, has_slot, Clock::now() + kTimeBetweenLooksAtSlots));
  }
  --resuming_;
}

void Pool::overdraw_if_stuck() {
  const TimePoint now = Clock::now();
  if (now - last_look_at_slots_ < kTimeBetweenLooksAtSlots) return;
  last_look_at_slots_ = now;
  const bool computes = is_computing();
  if (std::exchange(slots_freed_at_last_look_, slots_freed_) != slots_freed_) {
    slots_stuck_since_ = now;
  } else if (!computes || now - slots_stuck_since_ >= kBenefitOfTheDoubt) {
    overdraft_ = std::max(2 * overdraft_, running_ - limits_.running + 1);
    slots_stuck_since_ = overdraft_changed_ = now;
    log_without_blocking(LogLevel::info, concat("no running handler has ended, so ", overdraft_,
                                                " more may run than ROLLCALL_HANDLER_THREADS says"));
    slot_freed_.notify_all();
  }
}

// Whether a running task has used the processor since the last look.
bool Pool::is_computing() {
  bool any = false;
  for (Thread& thread : threads_) {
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
  if (current() == nullptr || !current()->jammed_.load(std::memory_order_relaxed)) return;
  throw Error(
      code,
      "this worker is overloaded: it can have no more threads, and calls cannot start while its handlers "
      "block on futures; return a Future from the handler instead");
}

void Pool::check_progress() {
  const Lock lock(mutex_);
  const TimePoint now = Clock::now();
  if (now - overdraft_changed_ > kOverdraftHalfLife) {
    overdraft_ -=
        overdraft_ / 2;  // One stays: a lock that is held across a nested call needs it again and again.
    overdraft_changed_ = now;
  }
  if (!out_of_threads_ && busy() < most_busy_) jammed_ = false;
  if (blocked_ == 0) most_busy_ = usual_most_busy();
  const bool has_work =
      !queue_.empty() || (out_of_threads_ && !polling_);  // Lanes that nobody reads may hold some.
  if (std::exchange(started_at_last_check_, started_) != started_ || !has_work || frozen_) {
    last_progress_ = now;
    next_warning_after_ = waits_.first_warning();
    return;
  }
  const Duration stuck_for = now - last_progress_;
  if (running_ + resuming_ < limits_.running) {
    if (blocked_ > 0) relieve_jam(stuck_for);
  } else if (next_warning_after_ > forever && stuck_for >= next_warning_after_) {
    next_warning_after_ = 3 * stuck_for;
    log_without_blocking(LogLevel::warn,
                         concat("all ", limits_.running, " handler threads have been busy for ", stuck_for,
                                ", and ", queue_.size(),
                                " calls or continuations wait; raise ROLLCALL_HANDLER_THREADS, or return a "
                                "Future instead of blocking"));
  }
}

void Pool::relieve_jam(Duration stuck_for) {
  if (out_of_threads_) {
    jammed_ = true;
  } else if (busy() < most_busy_) {
    return;
  } else if (most_busy_ >= kMostBusyThreads) {
    if (stuck_for >= kBenefitOfTheDoubt) jammed_ = true;
  } else if (in_nested_waits_ > 0 || stuck_for >= kBenefitOfTheDoubt) {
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
