#pragma once

#include <kj/async.h>

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "net/loop.h"
#include "store/core/timings.h"

namespace rollcall::detail {

/// Keeps a loop polling for a moment after a request, since waking it for the next would take longer than
/// answering. Each time that none comes, it sits out twice as many requests. For the loop's thread.
class BusyPoller {
 public:
  explicit BusyPoller(Loop& loop) : loop_(loop) {}

  void note_request() {
    if (requests_to_sit_out_ > 0) {
      --requests_to_sit_out_;
      return;
    }
    until_ = Clock::now() + kStoreBusyPollTime;
    if (std::exchange(is_polling_, true)) {
      next_rest_ /= 2;
    } else {
      // Not at once: the caller is between reading its socket and waiting on it, and would miss an event.
      loop_.spawn(polling_.wrap(kj::evalLater([this] { return poll(); })));
    }
  }

 private:
  static constexpr int kLongestRest = 256;

  // A loop with work queued does not sleep, but left to itself it seldom looks at its sockets.
  kj::Promise<void> poll() {
    if (Clock::now() < until_) {
      loop_.port().poll();
      return kj::evalLater([this] { return poll(); });
    }
    is_polling_ = false;
    requests_to_sit_out_ = std::exchange(next_rest_, std::min(2 * next_rest_ + 1, kLongestRest));
    return kj::READY_NOW;
  }

  Loop& loop_;
  TimePoint until_{};
  bool is_polling_ = false;
  int requests_to_sit_out_ = 0;
  int next_rest_ = 0;
  kj::Canceler polling_;
};

}  // namespace rollcall::detail
