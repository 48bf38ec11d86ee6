#include "membership/watch_tree.h"

#include <algorithm>

namespace rollcall::detail {

int WatchTree::parent_of(int rank) const {
  const int leader = job.view().leader;
  if (rank == leader) return -1;
  const int by_rank = (rank - 1) / job.settings.fan_out;
  return rank != 0 && job.is_alive(by_rank) ? by_rank : leader;
}

std::vector<int> WatchTree::children_of(int rank) const {
  const View& view = job.view();
  const int fan_out = job.settings.fan_out;
  std::vector<int> children;
  const auto add_children_by_rank = [&](int parent) {
    const int end = std::min((parent + 1) * fan_out + 1, view.roster->size());
    for (int child = parent * fan_out + 1; child < end; ++child) {
      if (child != view.leader && job.is_alive(child)) children.push_back(child);
    }
  };
  add_children_by_rank(rank);
  if (rank != view.leader) return children;
  if (rank != 0 && job.is_alive(0)) children.push_back(0);
  for (const Loss& loss : view.losses) {
    if (loss.rank != rank) add_children_by_rank(loss.rank);
  }
  for (int skipped = view.founders; skipped * fan_out < view.roster->size(); ++skipped) {
    if (!view.roster->has_rank(skipped)) add_children_by_rank(skipped);
  }
  std::ranges::sort(children);
  return children;
}

}  // namespace rollcall::detail
