#pragma once

#include "membership/leadership.h"

namespace rollcall::detail {

/// A question to the leader through the store: a mark on the log's head, which a leader that runs removes.
/// Whoever else asks meanwhile shares the same mark.
class Challenge {
 public:
  Challenge(StoredLog& log, const Heartbeats& clock) : log_(log), clock_(clock) {}

  /// Call it after each read of the log. It marks the head, unless that is marked.
  Procedure<> renew();

  /// For how long this process has run since it first saw the mark that is there now.
  Duration age() const;

  /// Whether this process has made the mark.
  bool is_own() const { return is_own_; }

  /// Whether the leader has removed a mark that renew() saw.
  bool is_answered() const;

 private:
  StoredLog& log_;
  const Heartbeats& clock_;
  std::uint64_t revision_ = 0;  // Of the head with that mark.
  Heartbeats::Time since_{};
  bool is_own_ = false;
};

/// Keeps an elastic job led, where the store outlives rank 0.
///
/// There is no vote. A worker takes the lead by swapping the log's head, so of several candidates one
/// succeeds. It may try only if the leader is proven dead, has resigned, or has left a challenge unanswered.
/// A worker that is merely cut off from the leader therefore cannot depose it.
class Election {
 public:
  Election(Scheduler& scheduler, JobState& job, StoreClient& store, StoredLog& log, FailureDetector& detector,
           Leadership& leadership)
      : scheduler_(scheduler),
        job_(job),
        store_(store),
        log_(log),
        detector_(detector),
        leadership_(leadership) {}

  /// Runs for as long as this worker is in the job.
  Procedure<> run();

 private:
  bool is_done() const;
  bool has_resigned() const { return job_.is_leader() || job_.resigned_term >= job_.view().term; }
  bool has_cause() const;
  int place_in_line() const;
  Procedure<> stand();
  bool has_lapsed(const Challenge& challenge) const;
  Procedure<> take_over(bool declares_leader_lost);

  /// Null while the leader is not watched.
  const Monitor* evidence() const { return detector_.evidence_on(job_.view().leader); }
  bool is_leader_proven_gone() const { return evidence() != nullptr && evidence()->is_proven_gone(); }
  bool is_leader_gone() const { return evidence() != nullptr && evidence()->is_gone(now()); }
  Heartbeats::Time now() const { return detector_.heartbeats().now(); }

  Scheduler& scheduler_;
  JobState& job_;
  StoreClient& store_;
  StoredLog& log_;
  FailureDetector& detector_;
  Leadership& leadership_;
};

}  // namespace rollcall::detail
