#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "membership/job_log.h"
#include "membership/keys.h"
#include "membership/records.h"
#include "membership/scheduler.h"

namespace rollcall::detail {

/// Why a worker that finds its job's log gone from the store is lost.
inline constexpr const char* kDeposedReason = "another job has taken over its keys in the store";

struct MembershipSettings {
  /// This process. Its nonce is all the randomness that the machine has. If it is elastic, its rank may be -1
  /// and its name empty, which leaves them to the job.
  Member self;

  Duration peer_timeout{30};
  Duration join_timeout{900};  ///< For messages. The deadline comes with the request.

  /// How long shutdown() waits for an empty place to be filled, or for a lost store. Zero is not at all.
  Duration rejoin_timeout{60};

  Duration first_warning{10};  ///< How long a wait lasts before its first log line.

  /// The longest value that the store takes.
  std::size_t value_bytes = std::size_t{1} << 20;

  /// How many children a worker has in the watch tree, and how many entries the log's head holds before they
  /// move to a snapshot. The simulator lowers both, to reach deep trees and snapshots with few workers.
  int fan_out = 32;
  std::size_t entries_in_head = 64;

  /// A process that runs thousands of machines can make them share one roster.
  std::function<std::shared_ptr<const Roster>(std::string_view table, int own_rank)> decode_roster =
      decode_table;

  /// The size of the pieces in which a table or a snapshot is stored.
  std::size_t chunk_bytes() const { return std::min(std::size_t{512} << 10, value_bytes / 2); }
};

/// What every part of the machine knows of the job: its log, and the view that follows from it.
class JobState {
 public:
  JobState(MembershipSettings given, Scheduler& scheduler)
      : settings(std::move(given)), scheduler_(scheduler) {}

  const MembershipSettings settings;

  /// Whether the application has given up the job.
  bool is_abandoned = false;

  /// Whether the application has called leave(), which pings then tell the leader.
  bool is_leaving = false;

  /// Whether the first barrier has opened, which shows that every founder has been reached by some other.
  bool were_founders_reached = false;

  /// For the leader: whether it has failed the first barrier because one founder cannot reach another.
  bool has_unreached_founder = false;

  /// For the leader: whether the first barrier has failed in a way that makes every worker exit.
  bool has_failed_to_start() const {
    return has_unreached_founder || (!were_founders_reached && !view().is_elastic && view().founder_loss);
  }

  /// Whether losing the store means losing the leader.
  bool leader_hosts_store = false;

  /// Whether this worker has lost the store, perhaps only for a while.
  bool lacks_store = false;

  /// The last term whose leader is known to have resigned over the store.
  std::uint64_t resigned_term = 0;

  int own_rank() const { return has_joined_ ? view().own_rank : settings.self.info.rank; }

  /// For a founder: takes the table, and publishes the first view.
  void install_table(const Member& announcement, std::string_view table);

  /// For a latecomer: starts to follow that job's log. No view is published before enter().
  void observe(const Member& announcement, std::string_view table);
  void enter(int rank);

  bool has_joined() const { return has_joined_; }
  bool can_elect() const { return has_joined_ && view().can_elect; }

  /// Whether no round can end any more: this worker is out of the job, or its leader is and has no successor.
  bool is_over() const { return is_abandoned || is_over_; }

  /// Throws not_initialized once the job is abandoned, and otherwise as the next does.
  void throw_if_over() const;

  /// Throws worker_lost if the view is over.
  void throw_if_lost() const;

  // The rest is for a worker that has joined, or that observes a job.

  const View& view() const { return *log_->view(); }
  const Roster& roster() const { return *view().roster; }
  const Member& announcement() const { return announcement_; }
  JobKeys keys() const { return JobKeys(announcement_.generation); }
  bool is_leader() const { return view().leader == view().own_rank; }
  ProcessId process_of(int rank) const { return {rank, view().incarnation(rank)}; }
  PingTarget target_of(int rank) const { return ping_target(view(), rank, announcement_.generation); }

  /// Whether that is the process which holds its rank, lost or not.
  bool is_current(const ProcessId& process) const;

  /// As in the view, but quick however many places are empty. Only for a worker that has joined.
  bool is_alive(int rank) const { return roster().has_rank(rank) && !empty_since_.contains(rank); }

  /// When this worker learned that the rank's place is empty.
  TimePoint empty_since(int rank) const { return empty_since_.at(rank); }

  const JobLog& log() const { return *log_; }

  /// Appends those of the entries that are new, as JobLog::apply() does, and publishes the views that follow.
  void apply(const LogEntries& entries);

  /// Publishes a verdict of this worker's own, which is in no log.
  void give_up_on(int rank, std::string reason);

  /// Gives this worker up, because the job's log is gone from the store.
  void depose();
  bool is_deposed() const { return is_deposed_; }

  /// The ranks that have been lost or filled since the last call.
  std::vector<int> take_changed_ranks() { return std::exchange(changed_ranks_, {}); }
  bool has_changed_ranks() const { return !changed_ranks_.empty(); }

 private:
  void start_log(const Member& announcement, std::string_view table, int own_rank);
  void publish_first_view();
  void publish(const std::shared_ptr<const View>& view);

  Scheduler& scheduler_;
  Member announcement_;
  std::optional<JobLog> log_;
  bool has_joined_ = false;
  bool is_over_ = false;
  bool is_deposed_ = false;
  std::map<int, TimePoint> empty_since_;  // By rank: one for each loss of the last view.
  std::vector<int> changed_ranks_;
};

}  // namespace rollcall::detail
