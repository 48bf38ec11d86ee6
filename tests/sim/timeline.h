#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iomanip>
#include <ostream>
#include <random>
#include <stdexcept>
#include <vector>

#include "base/clock.h"
#include "base/text.h"

namespace rollcall::sim {

using namespace detail;
using namespace std::chrono_literals;

/// A broken invariant, which ends the run of a seed.
struct Violation : std::logic_error {
  using logic_error::logic_error;
};

template <class... Parts>
void require(bool holds, const Parts&... problem) {
  if (!holds) throw Violation(concat(problem...));
}

using Action = std::function<void()>;

/// The virtual clock, the actions that wait on it, and the one source of randomness.
class Timeline {
 public:
  /// `trace` may be null.
  Timeline(std::uint64_t seed, std::ostream* trace) : random_(seed), trace_(trace) {}

  TimePoint now() const { return now_; }
  TimePoint in(Duration delay) const { return now_ + std::chrono::ceil<Clock::duration>(delay); }

  void at(TimePoint time, Action action) {
    queue_.push_back({std::max(time, now_), ++count_, std::move(action)});
    std::ranges::push_heap(queue_, is_later);
  }
  void after(Duration delay, Action action) { at(in(delay), std::move(action)); }

  /// Runs the earliest action. False if there is none.
  bool run_next() {
    if (queue_.empty()) return false;
    std::ranges::pop_heap(queue_, is_later);
    const Entry next = std::move(queue_.back());
    queue_.pop_back();
    now_ = next.time;
    next.action();
    return true;
  }

  // The standard distributions differ between libraries, so a seed would not replay everywhere with them.
  int below(int limit) { return static_cast<int>(random_() % static_cast<unsigned>(limit)); }
  bool one_in(int count) { return below(count) == 0; }
  std::uint64_t any_number() { return random_(); }
  Duration between(Duration low, Duration high) { return low + (high - low) * (below(10'000) / 1e4); }

  bool is_tracing() const { return trace_ != nullptr; }

  template <class... Parts>
  void trace(const Parts&... parts) {
    if (trace_ == nullptr) return;
    *trace_ << std::fixed << std::setprecision(4) << Duration(now_.time_since_epoch()).count() << ' '
            << concat(parts...) << '\n';
  }

 private:
  struct Entry {
    TimePoint time;
    std::uint64_t number;
    Action action;
  };

  static bool is_later(const Entry& left, const Entry& right) {
    return left.time != right.time ? left.time > right.time : left.number > right.number;
  }

  std::mt19937_64 random_;
  std::ostream* const trace_;
  TimePoint now_{};
  std::uint64_t count_ = 0;
  std::vector<Entry> queue_;
};

}  // namespace rollcall::sim
