#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <stop_token>

#include "base/clock.h"

namespace rollcall::detail {

/// Counts a worker's units of work: unanswered calls, handlers and continuations. shutdown() uses it to find
/// out that the whole job is idle. A unit that causes another ends only after that one has begun, so a worker
/// that is seen idle twice, with the same count of units, was idle all the time between.
class Activity {
 public:
  /// A unit that ends with its scope, unless somebody takes over the duty to call end().
  class Unit {
   public:
    explicit Unit(Activity& activity) : activity_(&activity) { activity.begin(); }
    Unit(const Unit&) = delete;
    ~Unit() {
      if (activity_ != nullptr) activity_->end();
    }
    void take_over() { activity_ = nullptr; }

   private:
    Activity* activity_;
  };

  void begin(std::uint64_t units = 1) { begun_ += units; }

  void end(std::uint64_t units = 1) {
    if ((ended_ += units) == begun_ && awaited_) {
      const std::lock_guard lock(mutex_);
      idle_.notify_all();
    }
  }

  std::uint64_t unfinished() const {
    const std::uint64_t ended = ended_;
    return begun_ - ended;
  }

  /// Counts the pending futures that handlers returned to calls which have since been cancelled or have timed
  /// out. They are not units, because they may never complete.
  void add_unwanted(int change) { unwanted_ += change; }
  std::uint64_t unwanted() const { return unwanted_; }

  /// Waits until nothing is unfinished, and returns how many units there have been. Returns nothing at the
  /// deadline, or on a stop request.
  std::optional<std::uint64_t> wait_until_idle(TimePoint deadline, const std::stop_token& stop) {
    awaited_ = true;
    std::unique_lock lock(mutex_);
    std::uint64_t count = 0;
    const bool idle = idle_.wait_until(lock, stop, waitable(deadline), [&] {
      count = ended_;
      return count == begun_;
    });
    return idle ? std::optional(count) : std::nullopt;
  }

 private:
  std::atomic<std::uint64_t> begun_{0};
  std::atomic<std::uint64_t> ended_{0};
  std::atomic<std::uint64_t> unwanted_{0};
  std::atomic<bool> awaited_{false};
  std::mutex mutex_;  // Only for the condition variable.
  std::condition_variable_any idle_;
};

}  // namespace rollcall::detail
