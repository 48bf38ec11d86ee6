#include "store/core/silence_meter.h"

#include <algorithm>
#include <utility>

namespace rollcall::detail {

TimePoint SilenceMeter::start_sleep(TimePoint deadline) {
  const Duration third = limit_ / 3;
  const Duration left = (silence() < third ? third : limit_) - silence();
  const TimePoint now = Clock::now();
  const TimePoint end = std::min(deadline, deadline_after(std::min(third, std::max(left, Duration(1e-6)))));
  clock_.advance(now, {});
  planned_sleep_ = end - now;
  return end;
}

void SilenceMeter::end_sleep() { clock_.advance(Clock::now(), planned_sleep_); }

void SilenceMeter::count_until(TimePoint now, Duration most) {
  clock_.advance(now, std::chrono::ceil<Clock::duration>(most));
}

void SilenceMeter::heard() {
  heard_at_ = clock_.elapsed();
  pinged_ = false;
}

bool SilenceMeter::take_ping() {
  return has_limit(limit_) && silence() >= limit_ / 3 && !std::exchange(pinged_, true);
}

}  // namespace rollcall::detail
