#include "rpc/exec/spin.h"

#include <sched.h>

#include <algorithm>
#include "base/cpu.h"

namespace rollcall::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeBetweenYields = 10us;
constexpr auto kLongestTurn = 100us;
constexpr auto kYieldThatSwitched = 2us;
constexpr int kEagerYields = 64;

// Beside a thread that computes, nearly every yield loses a slice. One now and then is only noise, and
// resting for it would spread: a sleeper that wakes runs ahead of those that yield, and makes their yields
// long too.
constexpr auto kYieldThatLostASlice = 1ms;
constexpr int kLostSlicesBeforeRest = 3;
constexpr int kYieldsThatForgive = 20;
constexpr Clock::duration kShortestRest = 4ms;
constexpr Clock::duration kLongestRest = 250ms;

struct SpinHistory {
  TimePoint last_yield{};
  int eager_yields_left = 0;  // Above 0 while the core seems to be shared.
  int lost_slices = 0;
  int yields_until_forgiven = 0;
  TimePoint resting_until{};
  Clock::duration next_rest = kShortestRest;
};

thread_local SpinHistory spin_history;

void yield_core(SpinHistory& history, TimePoint now) {
  ::sched_yield();
  history.last_yield = Clock::now();
  const Clock::duration away = history.last_yield - now;
  history.eager_yields_left =
      away > kYieldThatSwitched ? kEagerYields : std::max(history.eager_yields_left - 1, 0);
  if (away > kYieldThatLostASlice) {
    history.yields_until_forgiven = kYieldsThatForgive;
    history.lost_slices = std::min(history.lost_slices + 1, kLostSlicesBeforeRest);
    if (history.lost_slices < kLostSlicesBeforeRest) return;
    history.resting_until = history.last_yield + history.next_rest;
    history.next_rest = std::min(4 * history.next_rest, kLongestRest);
  } else if (history.yields_until_forgiven > 0 && --history.yields_until_forgiven == 0) {
    history.lost_slices = 0;
    history.next_rest = kShortestRest;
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
  if (history.eager_yields_left == 0 && now - std::max(history.last_yield, idle_since) < kTimeBetweenYields) {
    relax_cpu();
    return true;
  }
  yield_core(history, now);
  return true;
}

}  // namespace rollcall::detail
