#pragma once

#include <vector>

#include "membership/job_state.h"

namespace rollcall::detail {

/// Who watches whom. The ranks form a tree in their order, with `fan_out` children each. The leader is its
/// root whatever its rank, and adopts rank 0 and every worker whose parent's place is empty.
struct WatchTree {
  /// -1 for the leader.
  int parent_of(int rank) const;

  /// The living ones, ascending.
  std::vector<int> children_of(int rank) const;

  const JobState& job;
};

}  // namespace rollcall::detail
