#pragma once

#include <rollcall/worker_info.h>

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace rollcall::detail {

/// The workers of a job, as one of them sees it. It never changes.
class Roster {
 public:
  /// `hosts` gives each rank's host, numbered from 0.
  Roster(std::vector<WorkerInfo> workers, const std::vector<int>& hosts, int own_rank,
         std::vector<int> incarnations = {});
  Roster(const Roster&) = delete;

  const std::vector<WorkerInfo>& workers() const { return workers_; }
  const WorkerInfo& operator[](int rank) const { return workers_[rank]; }
  const WorkerInfo& self() const { return workers_[own_rank_]; }
  int size() const { return static_cast<int>(workers_.size()); }
  bool has_rank(long long rank) const { return rank >= 0 && rank < size(); }

  /// How many processes held that rank before the one that is listed.
  int incarnation(int rank) const { return incarnations_.empty() ? 0 : incarnations_[rank]; }

  /// Throws unknown_worker.
  const WorkerInfo& find(const Target& worker) const;

  /// "'ps' (rank 0)".
  std::string describe(int rank) const;

  /// The ranks on this host, ascending.
  const std::vector<int>& local_ranks() const { return local_ranks_; }
  int local_rank() const { return local_rank_; }
  int host_rank() const { return host_rank_; }
  int num_hosts() const { return num_hosts_; }

 private:
  const std::vector<WorkerInfo> workers_;
  const std::vector<int> incarnations_;  // Empty while all are 0.
  const int own_rank_;
  std::unordered_map<std::string_view, int> ranks_by_name_;
  std::vector<int> local_ranks_;
  int local_rank_ = 0;
  int host_rank_;
  int num_hosts_ = 0;
};

}  // namespace rollcall::detail
