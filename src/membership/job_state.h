#pragma once

#include <functional>
#include <memory>

#include "membership/keys.h"
#include "membership/records.h"
#include "membership/scheduler.h"

namespace rollcall::detail {

struct MembershipSettings {
  /// This process. Its nonce is all the randomness that the machine has.
  Member self;

  Duration peer_timeout{30};
  Duration join_timeout{900};  ///< For messages. The deadline comes with the request.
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
};

/// What every part of the machine knows of the job: its log, and the view that follows from it.
class JobState {
 public:
  JobState(MembershipSettings given, Scheduler& scheduler)
      : settings(std::move(given)), scheduler_(scheduler) {}

  const MembershipSettings settings;

  /// Whether the application has given up the job.
  bool is_abandoned = false;

  /// Whether losing the store means losing the leader.
  bool leader_hosts_store = false;

  int own_rank() const { return settings.self.info.rank; }

  /// Takes the founders' table, and publishes the first view.
  void install_table(const std::string& generation, std::string_view table);
  bool has_joined() const { return view_ != nullptr; }

  /// Whether no round can end any more: this worker or its leader is out of the job.
  bool is_over() const { return is_abandoned || is_over_; }

  // The rest is for a worker that has joined.

  const View& view() const { return *view_; }
  const Roster& roster() const { return *view_->roster; }
  const std::string& generation() const { return generation_; }
  JobKeys keys() const { return JobKeys(generation_); }
  bool is_leader() const { return view_->leader == own_rank(); }
  ProcessId process_of(int rank) const { return {rank, view_->incarnation(rank)}; }

  /// Whether that is the process which holds its rank, lost or not.
  bool is_current(const ProcessId& process) const;

  const LogEntries& log() const { return log_; }

  /// Appends those of the entries that continue the log, and publishes the view that follows.
  void apply(const LogEntries& entries);

  /// Publishes a verdict of this worker's own, which is in no log.
  void give_up_on(int rank, std::string reason);

 private:
  void publish(View view);

  Scheduler& scheduler_;
  std::string generation_;
  LogEntries log_;
  std::shared_ptr<const View> view_;
  bool is_over_ = false;
};

}  // namespace rollcall::detail
