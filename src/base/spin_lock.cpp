#include <rollcall/detail/spin_lock.h>
#include <sched.h>

#include <algorithm>
#include <thread>

#include "base/cpu.h"
#include "base/timings.h"

namespace rollcall::detail {

// It spins, then yields, then sleeps: the holder may need this very core, and may have a lower priority.
void SpinLock::lock_contended() {
  constexpr int kFirstYield = 60, kFirstSleep = 70, kFirstLongSleep = 1000;
  for (int tries = 0;
       taken_.load(std::memory_order_relaxed) || taken_.exchange(true, std::memory_order_acquire);
       tries = std::min(tries + 1, kFirstLongSleep)) {
    if (tries < kFirstYield) {
      relax_cpu();
    } else if (tries < kFirstSleep) {
      ::sched_yield();
    } else {
      std::this_thread::sleep_for(tries < kFirstLongSleep ? kSpinLockShortSleep : kSpinLockLongSleep);
    }
  }
}

}  // namespace rollcall::detail
