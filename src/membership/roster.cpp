#include "membership/roster.h"

#include <rollcall/error.h>

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace rollcall::detail {

Roster::Roster(Founders founders, int own_rank)
    : workers_(std::move(founders.workers)),
      hosts_(std::move(founders.hosts)),
      host_hashes_(std::move(founders.host_hashes)),
      other_ips_(std::move(founders.other_ips)) {
  ranks_by_name_.reserve(workers_.size());
  for (int rank = 0; rank < size(); ++rank) {
    ranks_by_name_.emplace(workers_[rank].name, rank);
    num_hosts_ = std::max(num_hosts_, hosts_[rank] + 1);
  }
  for (const std::uint64_t nonce : founders.nonces) holders_.push_back({.nonce = nonce});
  set_own_rank(own_rank);
}

void Roster::admit(const LogEntry& joined) {
  const int rank = joined.process.rank;
  const Latecomer& process = joined.latecomer;
  while (size() <= rank) workers_.push_back({.rank = size()});
  hosts_.resize(workers_.size(), -1);
  holders_.resize(workers_.size());
  workers_[rank] = {process.name, rank, process.ip, process.port};
  holders_[rank] = {joined.process.incarnation, joined.index, process.nonce};
  ranks_by_name_.emplace(process.name, rank);
  if (process.other_ips != other_ips(rank)) {
    other_ips_.emplace(rank + 1, other_ips(rank + 1));
    other_ips_[rank] = process.other_ips;
  }
  hosts_[rank] = static_cast<int>(std::ranges::find(host_hashes_, process.host) - host_hashes_.begin());
  if (std::cmp_equal(hosts_[rank], host_hashes_.size())) host_hashes_.push_back(process.host);
  num_hosts_ = std::max(num_hosts_, hosts_[rank] + 1);
  set_own_rank(own_rank_);
}

void Roster::set_own_rank(int rank) {
  own_rank_ = rank;
  local_ranks_.clear();
  if (rank < 0) return;
  for (int other = 0; other < size(); ++other) {
    if (other == rank) local_rank_ = static_cast<int>(local_ranks_.size());
    if (hosts_[other] == hosts_[rank]) local_ranks_.push_back(other);
  }
}

std::string Roster::other_ips(int rank) const {
  const auto next = other_ips_.upper_bound(rank);
  return next == other_ips_.begin() ? "" : std::prev(next)->second;
}

int Roster::rank_of(const std::string& name) const {
  const auto found = ranks_by_name_.find(name);
  return found == ranks_by_name_.end() ? -1 : found->second;
}

const WorkerInfo& Roster::find(const Target& worker) const {
  const char* const advice =
      size() == 1 ? ". This process is alone; start it with `rollcall run -n 2 -- PROGRAM` for more workers"
                  : "";
  if (const auto& rank = worker.rank()) {
    if (has_rank(*rank)) return workers_[*rank];
    throw Error(ErrorCode::unknown_worker,
                concat("no worker has rank ", *rank, *rank >= 0 && *rank < size() ? ", though" : ";",
                       " the ranks are 0 to ", size() - 1, advice));
  }
  if (const int rank = rank_of(worker.name()); rank >= 0) return workers_[rank];
  constexpr std::size_t kMostListed = 8;
  std::string names;
  for (std::size_t rank = 0, listed = 0; rank < workers_.size() && listed < kMostListed; ++rank) {
    if (!workers_[rank].name.empty()) names += concat(listed++ == 0 ? "" : ", ", quote(workers_[rank].name));
  }
  if (ranks_by_name_.size() > kMostListed)
    names += concat(" and ", ranks_by_name_.size() - kMostListed, " more");
  throw Error(ErrorCode::unknown_worker,
              concat("no worker is named ", quote(worker.name()), "; the job has ", names, advice),
              worker.name());
}

std::string Roster::describe(int rank) const { return describe_worker(workers_[rank].name, rank); }

}  // namespace rollcall::detail
