#pragma once

#include <atomic>

namespace rollcall::detail {

/// A lock for sections of a few dozen instructions, as on the path of a call. It costs less than half of a
/// mutex, because unlocking is a plain store. A thread that finds it taken for long sleeps between tries.
class SpinLock {
 public:
  void lock() {
    if (taken_.exchange(true, std::memory_order_acquire)) lock_contended();
  }
  void unlock() { taken_.store(false, std::memory_order_release); }

 private:
  void lock_contended();

  std::atomic<bool> taken_{false};
};

}  // namespace rollcall::detail
