#include "rpc/exec/timers.h"

#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>

namespace rollcall::detail {

Timers::Timers(NeverBlock::Disposer disposer)
    : alarm_(checked_fd(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "cannot create a timer")),
      thread_(start_thread("rollcall-timer", [this, disposer = std::move(disposer)] {
        const NeverBlock never_block(disposer);
        serve();
      })) {}

Timers::Handle Timers::schedule(TimePoint time, std::function<void()> action) {
  const MutexLock lock(mutex_);
  const Handle handle{time, ++scheduled_};
  if (stopping_) return handle;
  actions_.emplace(handle, std::move(action));
  if (time < alarm_time_) set_alarm(time);
  return handle;
}

void Timers::cancel(const Handle& handle) {
  const MutexLock lock(mutex_);
  actions_.erase(handle);
}

Timers::Handle Timers::replace(const Handle& handle, TimePoint time, std::function<void()> action) {
  const MutexLock lock(mutex_);
  const Handle added{time, ++scheduled_};
  if (stopping_) return added;
  actions_.erase(handle);
  actions_.emplace(added, std::move(action));
  const TimePoint first = actions_.begin()->first.first;
  if (first != alarm_time_ && alarm_time_ != TimePoint::min()) set_alarm(first);
  return added;
}

void Timers::stop() {
  decltype(actions_) dropped;  // Destroyed outside the lock.
  {
    const MutexLock lock(mutex_);
    if (std::exchange(stopping_, true)) return;
    dropped.swap(actions_);
    set_alarm(Clock::now());
  }
  thread_.join();
}

void Timers::set_alarm(TimePoint time) {
  alarm_time_ = time;
  // Zero would disarm the timer.
  const auto nanoseconds = std::max<std::int64_t>(time.time_since_epoch().count(), 1);
  const itimerspec setting{{}, {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000}};
  ::timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Timers::serve() {
  for (;;) {
    std::uint64_t expirations = 0;
    if (::read(alarm_.get(), &expirations, sizeof expirations) < 0) continue;
    MutexLock lock(mutex_);
    alarm_time_ = TimePoint::min();  // What is scheduled meanwhile needs no alarm: one is set below.
    while (!stopping_ && !actions_.empty() && actions_.begin()->first.first <= Clock::now()) {
      {
        const auto due = actions_.extract(actions_.begin());
        lock.unlock();
        due.mapped()();
      }
      lock.lock();
    }
    if (stopping_) return;
    alarm_time_ = kNever;
    if (!actions_.empty()) set_alarm(actions_.begin()->first.first);
  }
}

}  // namespace rollcall::detail
