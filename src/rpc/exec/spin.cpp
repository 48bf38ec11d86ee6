#include "rpc/exec/spin.h"

#include <sched.h>

#include <algorithm>
#include "base/cpu.h"

namespace rollcall::detail {
namespace {

// After a yield that let another thread run, this many calls yield at once instead of pausing.
constexpr int kEagerYields = 64;

// Beside a thread that computes, nearly every yield loses a time slice. A single lost slice is only noise,
// and backing off for it would spread: a thread that wakes runs ahead of those that yield, and so makes them
// lose slices too. The count starts again after a run of quick yields.
constexpr int kLostSlicesBeforeBackoff = 3;
constexpr int kQuickYieldsToReset = 20;

struct SpinHistory {
  TimePoint last_yield{};
  int eager_yields_left = 0;  // Above 0 while the core seems to be shared.
  int lost_slices = 0;
  int quick_yields_to_reset = 0;
  TimePoint backoff_until{};
  Clock::duration next_backoff = kShortestSpinBackoff;
};

thread_local SpinHistory spin_history;

void yield_core(SpinHistory& history, TimePoint now) {
  ::sched_yield();
  history.last_yield = Clock::now();
  const Clock::duration away = history.last_yield - now;
  history.eager_yields_left =
      away > kYieldThatSwitched ? kEagerYields : std::max(history.eager_yields_left - 1, 0);
  if (away > kYieldThatLostASlice) {
    history.quick_yields_to_reset = kQuickYieldsToReset;
    history.lost_slices = std::min(history.lost_slices + 1, kLostSlicesBeforeBackoff);
    if (history.lost_slices < kLostSlicesBeforeBackoff) return;
    history.backoff_until = history.last_yield + history.next_backoff;
    history.next_backoff = std::min<Clock::duration>(4 * history.next_backoff, kLongestSpinBackoff);
  } else if (history.quick_yields_to_reset > 0 && --history.quick_yields_to_reset == 0) {
    history.lost_slices = 0;
    history.next_backoff = kShortestSpinBackoff;
  }
}

}  // namespace

void offer_core(TimePoint now) {
  SpinHistory& history = spin_history;
  if (now >= history.backoff_until && now - history.last_yield > kTimeBetweenBusyYields)
    yield_core(history, now);
}

bool spin_once(TimePoint now, TimePoint idle_since) {
  SpinHistory& history = spin_history;
  if (now < history.backoff_until) return false;
  if (history.eager_yields_left == 0 &&
      now - std::max(history.last_yield, idle_since) < kTimeBetweenIdleYields) {
    relax_cpu();
    return true;
  }
  yield_core(history, now);
  return true;
}

}  // namespace rollcall::detail
