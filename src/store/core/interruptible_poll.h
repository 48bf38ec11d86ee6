#pragma once

#include <rollcall/detail/process_tag.h>

#include <memory>

#include "base/clock.h"
#include "base/mutex.h"

namespace rollcall::detail {

/// A poll() on one socket that any other thread can interrupt. An eventfd for each client would double the
/// descriptors that clients use, so a few dozen sleeping threads share one, and interrupting one wakes them
/// all.
class InterruptiblePoll {
 public:
  InterruptiblePoll();

  /// Sleeps until the socket, which may be -1, has one of the poll() `events` or an error, and then returns
  /// true. Returns false at the deadline, after interrupt(), and now and then for no reason. One thread at a
  /// time.
  bool sleep(int fd, short events, TimePoint deadline);

  /// Ends the sleep, or the next one if there is none.
  void interrupt();

 private:
  struct Event;
  class EventPool;

  const ProcessTag process_;
  const std::shared_ptr<EventPool> pool_;
  Mutex mutex_;
  std::shared_ptr<Event> event_ ROLLCALL_GUARDED_BY(mutex_);  // Set during a sleep.
  bool interrupted_ ROLLCALL_GUARDED_BY(mutex_) = false;
};

}  // namespace rollcall::detail
