#pragma once

#include <rollcall/store.h>

#include <string>

#include "base/clock.h"
#include "rpc/job/liveness.h"
#include "rpc/job/records.h"

namespace rollcall::detail {

struct JoinRequest {
  Store& store;
  Liveness& liveness;
  Member self;
  Duration timeout;    ///< For messages.
  TimePoint deadline;  ///< When that timeout ends.

  /// Whether losing the store means losing rank 0.
  bool master_hosts_store = false;

  /// Whether the store ends when this process gives up.
  bool hosts_store = false;
};

struct Joined {
  std::string generation;
  std::string table;  ///< For decode_table().
};

/// Exchanges this worker's record for everybody's. Blocks. Throws join_conflict, `timeout` or worker_lost,
/// which are final; or `unavailable`, after which the same member may try again on a new connection to the
/// store.
Joined join_job(const JoinRequest& request);

}  // namespace rollcall::detail
