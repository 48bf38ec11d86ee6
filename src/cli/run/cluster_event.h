#pragma once

#include "cli/run/job.h"

namespace rollcall::detail {

/// Something that the whole job must act on. Every node sees the same events in the same order.
struct ClusterEvent {
  enum class Kind {
    started,  ///< All nodes have joined. The text lists how many workers each has.
    failed,   ///< A worker of the current attempt has failed.
    ended,    ///< No worker of the current attempt is left on any node. The text is the attempt's number.
    aborted,  ///< The job is over, and is not to be restarted.
  };
  Kind kind;
  Failure failure{};
};

}  // namespace rollcall::detail
