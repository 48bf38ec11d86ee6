#pragma once

#include <optional>
#include <string>

#include "membership/failure_detector.h"
#include "membership/stored_log.h"

namespace rollcall::detail {

/// What a worker does while it leads: it appends to the job's log.
///
/// Where another worker could take the lead, the leader also looks at the log's head once a ping interval, to
/// answer challenges. One that hears less than half of the job may be the one that is cut off. So it leaves
/// the others time to challenge it before it declares them lost, and resigns if they do.
class Leadership {
 public:
  Leadership(Scheduler& scheduler, JobState& job, StoreClient& store, StoredLog& log,
             FailureDetector& detector)
      : scheduler_(scheduler), job_(job), store_(store), log_(log), detector_(detector) {}

  /// Run it once the view names this worker as the leader. It writes what is appended, until this worker's
  /// term or the job is over.
  Procedure<> hold_office();

  /// Whether this worker leads, and has not resigned. The members below do nothing otherwise.
  bool leads() const;

  /// Gives the entry its index. The view changes once the store has taken it.
  void append(LogEntry entry);

  /// Each appends that a worker is out of the job, unless that has been appended.
  void declare_lost(int rank, std::string reason);
  void declare_left(int rank);

  /// Appends that this leader leaves, and who leads next.
  void hand_over(int successor);

  /// For a leader that nobody can succeed: appends that it leaves because the store has failed.
  void give_up(const Error& store_failure);

  /// The entries that have been appended, and that the store has yet to take.
  const LogEntries& unwritten() const { return unwritten_; }

  /// Whether every entry is both in the store and in the view.
  bool is_settled() const { return unwritten_.empty(); }

 private:
  bool is_out(int rank) const;
  Procedure<> write_or_look();
  Procedure<> apply_when_overdue(std::uint64_t index);
  bool is_outnumbered();
  bool has_looked_lately() const;
  bool may_judge_by(const Monitor& evidence);

  Scheduler& scheduler_;
  JobState& job_;
  StoreClient& store_;
  StoredLog& log_;
  FailureDetector& detector_;
  std::uint64_t term_ = 0;  // In which it holds office, or 0.
  LogEntries unwritten_;    // The entries after the stored head.

  TimePoint last_look_{};      // When it last saw the head.
  TimePoint looking_since_{};  // Without a long gap.
  TimePoint next_count_{};     // Of the workers that it hears, which takes long in a large job.
  std::optional<TimePoint> outnumbered_since_;
};

}  // namespace rollcall::detail
