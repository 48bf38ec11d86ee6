#include "store/core/alarm.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/fork.h"
#include "base/system.h"
#include "store/core/timings.h"

namespace rollcall::detail {

// It is rung once and never cleared, so no sleeper can miss it. The next sleepers get another.
struct StoreAlarm::Bell {
  Doorbell doorbell;
  std::atomic<bool> spent{false};
};

// Hands out bells. It lives while the process has an alarm, so that no descriptor is left behind.
class StoreAlarm::Belfry {
 public:
  static std::shared_ptr<Belfry> get() {
    struct Current {
      std::mutex mutex;
      std::weak_ptr<Belfry> belfry;
    };
    Current& current = per_process<Current>();
    const std::lock_guard lock(current.mutex);
    std::shared_ptr<Belfry> belfry = current.belfry.lock();
    if (!belfry) current.belfry = belfry = std::make_shared<Belfry>();
    return belfry;
  }

  // Null if there is no descriptor to be had.
  std::shared_ptr<Bell> lend() {
    constexpr long kSleepersPerBell = 32;
    const std::lock_guard lock(mutex_);
    if (!bell_ || bell_->spent || bell_.use_count() > kSleepersPerBell) {
      bell_ = nullptr;
      try {
        bell_ = std::make_shared<Bell>();
      } catch (const SystemError&) {
        return nullptr;
      }
    }
    return bell_;
  }

 private:
  std::mutex mutex_;  // Guards the bell.
  std::shared_ptr<Bell> bell_;
};

StoreAlarm::StoreAlarm() : belfry_(Belfry::get()) {}

bool StoreAlarm::sleep(int fd, short events, TimePoint deadline) {
  std::unique_lock lock(mutex_);
  if (std::exchange(rung_, false)) return false;
  bell_ = belfry_->lend();
  if (!bell_) deadline = std::min(deadline, Clock::now() + kAlarmPollInterval);
  std::array<pollfd, 2> watched{{{fd, events, 0}, {bell_ ? bell_->doorbell.fd() : -1, POLLIN, 0}}};
  lock.unlock();

  const auto left = std::max<std::chrono::nanoseconds>(deadline - Clock::now(), {}).count();
  const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
  ::ppoll(watched.data(), watched.size(), deadline == kNever ? nullptr : &timeout, nullptr);

  lock.lock();
  bell_ = nullptr;
  rung_ = false;
  return watched[0].revents != 0;
}

void StoreAlarm::ring() {
  if (process_.is_inherited()) return;  // A stop token may lead here in a child of fork().
  const std::lock_guard lock(mutex_);
  rung_ = true;
  if (!bell_) return;
  bell_->spent = true;
  bell_->doorbell.ring();
}

}  // namespace rollcall::detail
