#include "rpc/threads/spin.h"

#include <sched.h>

#include <algorithm>

namespace rollcall::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeBetweenYields = 2us;
constexpr auto kYieldThatSwitched = 1200ns;
constexpr auto kYieldThatLostASlice = 500us;
constexpr Clock::duration kShortestRest = 1ms;
constexpr Clock::duration kLongestRest = 250ms;

struct SpinHistory {
  TimePoint last_yield{};
  bool core_is_shared = false;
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

}  // namespace

bool spin_once(TimePoint now, TimePoint idle_since) {
  SpinHistory& history = spin_history;
  if (now < history.resting_until) return false;
  if (!history.core_is_shared && now - std::max(history.last_yield, idle_since) < kTimeBetweenYields) {
    relax_cpu();
    return true;
  }
  ::sched_yield();
  history.last_yield = Clock::now();
  history.core_is_shared = history.last_yield - now > kYieldThatSwitched;
  if (history.last_yield - now > kYieldThatLostASlice) {
    const bool again = now - history.resting_until < std::max<Clock::duration>(history.rest, 5ms);
    history.rest = again ? std::min(4 * history.rest, kLongestRest) : kShortestRest;
    history.resting_until = history.last_yield + history.rest;
  }
  return true;
}

}  // namespace rollcall::detail
