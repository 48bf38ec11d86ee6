#include "rpc/threads/spin.h"

#include <rollcall/detail/spin_lock.h>
#include <sched.h>

#include <algorithm>
#include <thread>

namespace rollcall::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeBetweenYields = 10us;
constexpr auto kYieldThatSwitched = 2us;
constexpr int kEagerYields = 16;
constexpr auto kQuickAnswer = 2500ns;
constexpr auto kLongestTurn = 100us;
constexpr int kMissesBeforeDoubt = 2;
constexpr int kWaitsPerNewTry = 8;
constexpr auto kYieldThatLostASlice = 500us;
constexpr Clock::duration kShortestRest = 1ms;
constexpr Clock::duration kLongestRest = 250ms;

struct SpinHistory {
  TimePoint last_yield{};
  int eager_yields_left = 0;  // Above 0 while the core seems to be shared.
  TimePoint wait_began{};
  int waits_that_yielded = 0;  // In a row.
  TimePoint resting_until{};
  Clock::duration rest{};
};

thread_local SpinHistory spin_history;

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

bool is_time_to_yield(SpinHistory& history, TimePoint now, TimePoint idle_since) {
  if (history.eager_yields_left == 0)
    return now - std::max(history.last_yield, idle_since) >= kTimeBetweenYields;
  if (history.wait_began != idle_since) {
    history.waits_that_yielded =
        history.last_yield >= history.wait_began ? history.waits_that_yielded + 1 : 0;
    history.wait_began = idle_since;
  }
  // A peer that is running on another core answers sooner than this one could switch threads.
  const bool peer_may_be_running =
      history.waits_that_yielded < kMissesBeforeDoubt || history.waits_that_yielded % kWaitsPerNewTry == 0;
  return !peer_may_be_running || now - idle_since > kQuickAnswer || now - history.last_yield > kLongestTurn;
}

void yield_core(SpinHistory& history, TimePoint now) {
  ::sched_yield();
  history.last_yield = Clock::now();
  const bool switched = history.last_yield - now > kYieldThatSwitched;
  history.eager_yields_left = switched ? kEagerYields : std::max(history.eager_yields_left - 1, 0);
  if (history.last_yield - now > kYieldThatLostASlice) {
    const bool again = now - history.resting_until < std::max<Clock::duration>(history.rest, 5ms);
    history.rest = again ? std::min(4 * history.rest, kLongestRest) : kShortestRest;
    history.resting_until = history.last_yield + history.rest;
  }
}

}  // namespace

void offer_core(TimePoint now) {
  SpinHistory& history = spin_history;
  if (now >= history.resting_until && now - history.last_yield > kLongestTurn) yield_core(history, now);
}

bool spin_once(TimePoint now, TimePoint idle_since) {
  SpinHistory& history = spin_history;
  if (now < history.resting_until) return false;
  if (!is_time_to_yield(history, now, idle_since)) {
    relax_cpu();
    return true;
  }
  yield_core(history, now);
  return true;
}

void SpinLock::wait_for_turn() {
  for (int tries = 0;
       taken_.load(std::memory_order_relaxed) || taken_.exchange(true, std::memory_order_acquire);
       tries = std::min(tries + 1, 1000)) {
    if (tries < 60) {
      relax_cpu();
    } else if (tries < 70) {
      ::sched_yield();
    } else {
      std::this_thread::sleep_for(tries < 1000 ? 20us
                                               : 1ms);  // The holder may need this core, at any priority.
    }
  }
}

}  // namespace rollcall::detail
