#include "membership/roster.h"

#include <rollcall/error.h>

#include <algorithm>

#include "base/text.h"

namespace rollcall::detail {

Roster::Roster(std::vector<WorkerInfo> workers, const std::vector<int>& hosts, int own_rank,
               std::vector<int> incarnations)
    : workers_(std::move(workers)),
      incarnations_(std::move(incarnations)),
      own_rank_(own_rank),
      host_rank_(hosts[own_rank]) {
  ranks_by_name_.reserve(workers_.size());
  for (int rank = 0; rank < size(); ++rank) {
    ranks_by_name_.emplace(workers_[rank].name, rank);
    num_hosts_ = std::max(num_hosts_, hosts[rank] + 1);
    if (rank == own_rank) local_rank_ = static_cast<int>(local_ranks_.size());
    if (hosts[rank] == host_rank_) local_ranks_.push_back(rank);
  }
}

const WorkerInfo& Roster::find(const Target& worker) const {
  if (const auto& rank = worker.rank()) {
    if (has_rank(*rank)) return workers_[*rank];
    throw Error(ErrorCode::unknown_worker,
                concat("no worker has rank ", *rank, "; the ranks are 0 to ", size() - 1));
  }
  if (const auto found = ranks_by_name_.find(worker.name()); found != ranks_by_name_.end()) {
    return workers_[found->second];
  }
  constexpr int kMostListed = 8;
  std::string names;
  for (int rank = 0; rank < std::min(size(), kMostListed); ++rank) {
    names += concat(rank == 0 ? "" : ", ", quote(workers_[rank].name));
  }
  if (size() > kMostListed) names += concat(" and ", size() - kMostListed, " more");
  throw Error(ErrorCode::unknown_worker,
              concat("no worker is named ", quote(worker.name()), "; the job has ", names), worker.name());
}

std::string Roster::describe(int rank) const { return describe_worker(workers_[rank].name, rank); }

}  // namespace rollcall::detail
