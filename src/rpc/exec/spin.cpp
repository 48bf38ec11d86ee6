#include "rpc/exec/spin.h"

#include <sched.h>

#include <algorithm>
#include <utility>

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

// One long wait is often only a pause between two bursts.
constexpr int kLongWaitsToStop = 2;

struct SpinHistory {
  int long_waits = 0;  // In a row.
  TimePoint last_start{};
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

SpinPolicy SpinPolicy::from(std::optional<Duration> setting, double cores_in_quota) {
  if (setting)
    return {std::chrono::ceil<Clock::duration>(std::min<Duration>(*setting, std::chrono::years(1))), false};
  return {cores_in_quota < kFewestCoresToPoll ? Clock::duration(0) : kSpinTime, true};
}

// A wait that took somewhat longer than a poll counts as short, since waking up may have been the cause.
void note_wait(Clock::duration length) {
  int& long_waits = spin_history.long_waits;
  long_waits = length > 2 * kSpinTime ? std::min(long_waits + 1, kLongWaitsToStop) : 0;
}

void note_start_of_wait(TimePoint now) { note_wait(now - std::exchange(spin_history.last_start, now)); }

bool spin_once(const SpinPolicy& policy, TimePoint now, TimePoint idle_since) {
  SpinHistory& history = spin_history;
  if (now - idle_since >= policy.longest || now < history.backoff_until) return false;
  if (policy.is_adaptive && history.long_waits == kLongWaitsToStop) return false;
  if (history.eager_yields_left == 0 &&
      now - std::max(history.last_yield, idle_since) < kTimeBetweenIdleYields) {
    relax_cpu();
    return true;
  }
  yield_core(history, now);
  return true;
}

}  // namespace rollcall::detail
