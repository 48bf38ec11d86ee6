#pragma once

#include <rollcall/detail/process_tag.h>

#include <memory>
#include <mutex>

#include "base/clock.h"

namespace rollcall::detail {

/// Lets any thread wake the one that sleeps on a socket, without a descriptor for each sleeper: a few dozen
/// share one, and all wake when one of them is meant.
class StoreAlarm {
 public:
  StoreAlarm();

  /// Sleeps until the socket, which may be -1, has one of the poll() `events` or an error, and then returns
  /// true. Returns false at the deadline, after ring(), and now and then for no reason. One thread at a time.
  bool sleep(int fd, short events, TimePoint deadline);

  /// Ends the sleep, or the next one if there is none.
  void ring();

 private:
  struct Bell;
  class Belfry;

  const ProcessTag process_;
  const std::shared_ptr<Belfry> belfry_;
  std::mutex mutex_;            // Guards the two below.
  std::shared_ptr<Bell> bell_;  // Set during a sleep.
  bool rung_ = false;
};

}  // namespace rollcall::detail
