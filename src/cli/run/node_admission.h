#pragma once

#include <string>

#include "cli/run/node_table.h"

namespace rollcall::detail {

/// How a node gets its rank in an elastic job. It starts a job if the store has none that lives, and
/// otherwise takes a rank that is free, or whose holder is gone or falls silent. For one thread.
class NodeAdmission {
 public:
  NodeAdmission(const Job& job, JobStore& store, NodeTable& table)
      : job_(job), store_(store), table_(table) {}

  /// Goes as far as it can without waiting, and returns whether `own` now is the rank's record. Call it again
  /// soon if not. Throws the store's errors, and `join_conflict` or `unauthenticated` if this node is
  /// refused.
  bool try_to_enter(ElasticNodeRecord& own);

  /// Whether the job had started before this node entered it.
  bool came_late() const { return came_late_; }

  /// What the last call has left it waiting for.
  const std::string& obstacle() const { return obstacle_; }

 private:
  bool claim_rank(const ElasticNodeRecord& own);
  bool wait_for(std::string obstacle);
  bool may_start_job(const ElasticJobRecord& previous);
  void start_job();
  std::optional<Error> find_conflict(const ElasticJobRecord& running) const;
  [[noreturn]] void refuse(const Error& error);

  const Job& job_;
  JobStore& store_;
  NodeTable& table_;
  std::string obstacle_;
  bool came_late_ = false;
  TimePoint previous_job_ends_at_ = kNever;
};

}  // namespace rollcall::detail
