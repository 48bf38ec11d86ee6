#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "membership/view.h"
#include "rpc/collectives/messages.h"

namespace rollcall::detail {

/// Whether that process holds its rank, and is not lost.
bool is_living(const View& view, const ProcessId& process);

/// -1 if the rank is not among them.
int position_in(const std::vector<int>& ascending_ranks, int rank);

// A group's positions form a tree, with position 0 at its root. All members must agree on its shape.
inline constexpr int kTreeFanOut = 4;

inline int tree_parent(int position) { return (position - 1) / kTreeFanOut; }

/// The first child's position, and the one after the last child's.
inline std::pair<int, int> tree_children(int position, int size) {
  return {kTreeFanOut * position + 1, std::min(kTreeFanOut * (position + 1) + 1, size)};
}

/// The processes in a group. It never changes: a process that later takes a member's rank is not a member.
struct GroupMembers {
  /// `origin` has the name and sequence of a group that comes from regroup.
  GroupMembers(std::vector<int> ascending_ranks, std::vector<int> their_incarnations, int own_rank,
               const GroupId& origin = {});

  /// The processes that have these ranks now.
  GroupMembers(const std::vector<int>& ascending_ranks, const Roster& roster);

  /// Some members of another group, among them this worker.
  GroupMembers(const std::vector<int>& ascending_ranks, const GroupMembers& whole);

  int size() const { return static_cast<int>(ranks.size()); }

  /// -1 for a rank that is not a member's.
  int position_of(int rank) const { return position_in(ranks, rank); }

  /// The rank must be a member's.
  int incarnation_of(int rank) const { return incarnations[position_of(rank)]; }

  /// worker_lost, if a member is lost. That is for good, even once another process has its place.
  std::optional<Error> find_loss(const View& view) const;

  const std::vector<int> ranks;
  const std::vector<int> incarnations;  ///< By position.
  const int position;                   ///< This worker's, or -1.
  const GroupId id;
};

}  // namespace rollcall::detail
