#pragma once

#include <cstdint>
#include <vector>

#include "membership/roster.h"

namespace rollcall::detail {

/// The processes in a group. It never changes: a process that later takes a member's rank is not a member.
struct GroupMembers {
  /// The processes that have these ranks now.
  GroupMembers(std::vector<int> ascending_ranks, const Roster& roster);

  /// Some members of another group, among them this worker.
  GroupMembers(std::vector<int> ascending_ranks, const GroupMembers& whole);

  int size() const { return static_cast<int>(ranks.size()); }

  /// -1 for a rank that is not a member's.
  int position_of(int rank) const;

  /// The rank must be a member's.
  int incarnation_of(int rank) const { return incarnations[position_of(rank)]; }

  const std::vector<int> ranks;
  const std::vector<int> incarnations;  ///< By position.
  const int position;                   ///< This worker's, or -1.

  /// Equal for groups of the same processes, so that a successor's messages never match an earlier group's.
  const std::uint64_t id;
};

}  // namespace rollcall::detail
