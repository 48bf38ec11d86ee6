#include "store/core/interruptible_poll.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/fork.h"
#include "base/mutex.h"
#include "base/system.h"
#include "store/core/timings.h"

namespace rollcall::detail {

// An eventfd that sleeping threads share. It is signalled once and never cleared, so none of them can miss
// the signal. Threads that sleep later get a new one.
struct InterruptiblePoll::Event {
  Doorbell doorbell;
  std::atomic<bool> signalled{false};
};

// Hands out the events. A process has one pool while it has any InterruptiblePoll, so that no descriptor is
// left behind once its stores are gone.
class InterruptiblePoll::EventPool {
 public:
  static std::shared_ptr<EventPool> get() {
    struct Current {
      Mutex mutex;
      std::weak_ptr<EventPool> pool ROLLCALL_GUARDED_BY(mutex);
    };
    Current& current = per_process<Current>();
    const MutexLock lock(current.mutex);
    std::shared_ptr<EventPool> pool = current.pool.lock();
    if (!pool) current.pool = pool = std::make_shared<EventPool>();
    return pool;
  }

  // Null if there is no free descriptor.
  std::shared_ptr<Event> acquire() {
    constexpr long kThreadsPerEvent = 32;
    const MutexLock lock(mutex_);
    if (!event_ || event_->signalled || event_.use_count() > kThreadsPerEvent) {
      event_ = nullptr;
      try {
        event_ = std::make_shared<Event>();
      } catch (const SystemError&) {
        return nullptr;
      }
    }
    return event_;
  }

 private:
  Mutex mutex_;
  std::shared_ptr<Event> event_ ROLLCALL_GUARDED_BY(mutex_);
};

InterruptiblePoll::InterruptiblePoll() : pool_(EventPool::get()) {}

bool InterruptiblePoll::sleep(int fd, short events, TimePoint deadline) {
  MutexLock lock(mutex_);
  if (std::exchange(interrupted_, false)) return false;
  event_ = pool_->acquire();
  if (!event_) deadline = std::min(deadline, Clock::now() + kPollIntervalWithoutEvent);
  std::array<pollfd, 2> watched{{{fd, events, 0}, {event_ ? event_->doorbell.fd() : -1, POLLIN, 0}}};
  lock.unlock();

  const auto left = std::max<std::chrono::nanoseconds>(deadline - Clock::now(), {}).count();
  const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
  ::ppoll(watched.data(), watched.size(), deadline == kNever ? nullptr : &timeout, nullptr);

  lock.lock();
  event_ = nullptr;
  interrupted_ = false;
  return watched[0].revents != 0;
}

void InterruptiblePoll::interrupt() {
  if (process_.is_inherited()) return;  // A stop token may lead here in a child of fork().
  const MutexLock lock(mutex_);
  interrupted_ = true;
  if (!event_) return;
  event_->signalled = true;
  event_->doorbell.ring();
}

}  // namespace rollcall::detail
