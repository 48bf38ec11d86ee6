#pragma once

#include <rollcall/store.h>

#include <optional>
#include <stop_token>

#include "base/clock.h"
#include "cli/run/cluster_event.h"

namespace rollcall::detail {

/// The job's events, in the store. Any node may append, and all read them in one order. For one thread.
class EventLog {
 public:
  explicit EventLog(Store& store) : store_(store) {}

  void post(const ClusterEvent& event);

  /// Posts `aborted` only if it would be the first event. So it ends a job that is still waiting for nodes,
  /// and does nothing to one that has started.
  void abort_unless_started(const std::string& reason);

  /// The next event, or nothing if the deadline or a stop request comes first.
  std::optional<ClusterEvent> await_next(TimePoint deadline, const std::stop_token& stop);

 private:
  Store& store_;
  int next_index_ = 0;
};

}  // namespace rollcall::detail
