#pragma once

#include <string>

#include "membership/store_client.h"

namespace rollcall::detail {

/// The job's log in the store: the leader's appends, and the reads that fill a follower's gaps.
///
/// An append swaps the *head* key against the value that this leader last wrote there. A job that takes over
/// deletes the head, so a leader that wakes up afterwards finds its swap refused, whatever the clocks say.
class Leadership {
 public:
  /// `on_deposed` runs once if the head turns out not to be this leader's.
  Leadership(Scheduler& scheduler, JobState& job, StoreClient& store, std::function<void()> on_deposed);

  /// For rank 0, before it publishes the table: writes the first head.
  Procedure<> create_log(JobKeys keys);

  /// Appends a loss, unless that worker's has been appended. The view changes once the store has taken it.
  void declare_lost(int rank, std::string reason);

  /// Appends that this leader leaves because the store has failed.
  void resign(const Error& store_failure);

  /// Whether every entry is both in the store and in the view.
  bool is_settled() const { return unwritten_.empty(); }

  /// Throws `cancelled`, after `on_deposed`, if the head is gone.
  Procedure<> confirm();

  /// For a follower: reads the log from the store, unless its own reaches that index by then.
  Procedure<> catch_up(std::uint64_t index);

 private:
  void append(LogEntry::Kind kind, int rank, std::string reason);
  Procedure<> write_all();
  Procedure<> write_next_head();
  Procedure<> apply_when_overdue(std::uint64_t index);

  Scheduler& scheduler_;
  JobState& job_;
  StoreClient& store_;
  const std::function<void()> on_deposed_;
  LogHead head_;          // What this leader last wrote.
  LogEntries unwritten_;  // The entries after that.
  bool is_writing_ = false;
};

}  // namespace rollcall::detail
