#pragma once

#include <kj/async.h>

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/settings.h"
#include "net/loop.h"
#include "store/core/timings.h"

namespace rollcall::detail {

/// Keeps a loop polling for a moment after a request, since waking it for the next one would take longer than
/// answering that. Whenever no request comes in time, it backs off: it skips polling after the next few
/// requests, twice as many each time. For the loop's thread.
class BusyPoller {
 public:
  explicit BusyPoller(Loop& loop) : loop_(loop) {}

  /// As for a worker's threads, ROLLCALL_SPIN limits the polling, and without it a small CPU quota forbids
  /// it.
  static Duration longest_poll() {
    if (const std::optional<Setting> spin = read_variable("ROLLCALL_SPIN"))
      return std::min<Duration>(spin->as_duration(), kStoreBusyPollTime);
    return read_cpu_quota() < kFewestCoresToPoll ? Duration(0) : kStoreBusyPollTime;
  }

  void note_request() {
    if (longest_ <= Duration(0)) return;
    if (requests_to_skip_ > 0) {
      --requests_to_skip_;
      return;
    }
    until_ = deadline_after(longest_);
    if (std::exchange(is_polling_, true)) {
      next_skip_ /= 2;
    } else {
      // Not at once: the caller is between reading its socket and waiting on it, and would miss an event.
      loop_.spawn(polling_.wrap(kj::evalLater([this] { return poll(); })));
    }
  }

 private:
  static constexpr int kMostSkipped = 256;

  // Queued work keeps the loop awake, but it then seldom looks at its sockets unless it is told to.
  kj::Promise<void> poll() {
    if (Clock::now() < until_) {
      loop_.port().poll();
      return kj::evalLater([this] { return poll(); });
    }
    is_polling_ = false;
    requests_to_skip_ = std::exchange(next_skip_, std::min(2 * next_skip_ + 1, kMostSkipped));
    return kj::READY_NOW;
  }

  Loop& loop_;
  const Duration longest_ = longest_poll();
  TimePoint until_{};
  bool is_polling_ = false;
  int requests_to_skip_ = 0;
  int next_skip_ = 0;
  kj::Canceler polling_;
};

}  // namespace rollcall::detail
