#pragma once

#include <rollcall/worker_info.h>

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "membership/log.h"

namespace rollcall::detail {

/// No job has more ranks. A latecomer's rank sizes every worker's roster, so it needs a bound.
inline constexpr int kMostRanks = 1 << 20;

/// The latest process to hold each rank of a job, lost or not, as one worker sees them. A rank keeps its name
/// for as long as the job lasts. The roster of a view never changes: a latecomer is added to a copy.
class Roster {
 public:
  /// The workers that started the job, by rank.
  struct Founders {
    std::vector<WorkerInfo> workers;
    std::vector<int> hosts;  ///< Numbered from 0.

    // Empty in a fixed job.
    std::vector<std::uint64_t> nonces{};
    std::vector<std::uint64_t> host_hashes{};  ///< By the host's number.

    /// As in Member. An entry holds from its rank up to that of the next.
    std::map<int, std::string> other_ips{};
  };

  /// `own_rank` is -1 for a process that is not in the job.
  Roster(Founders founders, int own_rank);

  /// Gives a rank to the process of a `joined` entry.
  void admit(const LogEntry& joined);
  void set_own_rank(int rank);

  /// By rank. A rank that a latecomer has skipped has an empty name.
  const std::vector<WorkerInfo>& workers() const { return workers_; }
  const WorkerInfo& operator[](int rank) const { return workers_[rank]; }
  const WorkerInfo& self() const { return workers_[own_rank_]; }

  /// One more than the highest rank so far.
  int size() const { return static_cast<int>(workers_.size()); }

  /// Whether any process has held that rank.
  bool has_rank(long long rank) const { return rank >= 0 && rank < size() && !workers_[rank].name.empty(); }

  /// How many processes held that rank before the one that is listed.
  int incarnation(int rank) const { return holders_.empty() ? 0 : holders_[rank].incarnation; }

  /// The index of the log's entry by which that rank's process joined.
  std::uint64_t joined_at(int rank) const { return holders_.empty() ? 1 : holders_[rank].joined_at; }

  /// 0 in a fixed job.
  std::uint64_t nonce(int rank) const { return holders_.empty() ? 0 : holders_[rank].nonce; }

  /// As in Member.
  std::string other_ips(int rank) const;

  /// Throws unknown_worker.
  const WorkerInfo& find(const Target& worker) const;

  /// -1 if no worker has that name.
  int rank_of(const std::string& name) const;

  /// "'ps' (rank 0)".
  std::string describe(int rank) const;

  /// The ranks on this host, ascending.
  const std::vector<int>& local_ranks() const { return local_ranks_; }
  int local_rank() const { return local_rank_; }
  int host_rank() const { return hosts_[own_rank_]; }

  /// Counts every host that the job has had.
  int num_hosts() const { return num_hosts_; }

 private:
  struct Holder {
    int incarnation = 0;
    std::uint64_t joined_at = 1;
    std::uint64_t nonce = 0;
  };

  std::vector<WorkerInfo> workers_;
  std::vector<int> hosts_;
  std::vector<Holder> holders_;  // Empty in a fixed job.
  std::vector<std::uint64_t> host_hashes_;
  std::map<int, std::string> other_ips_;  // As in Founders.
  std::unordered_map<std::string, int> ranks_by_name_;
  int num_hosts_ = 0;
  int own_rank_ = -1;
  std::vector<int> local_ranks_;
  int local_rank_ = 0;
};

}  // namespace rollcall::detail
