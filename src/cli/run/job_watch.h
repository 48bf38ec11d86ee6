#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/run/job_store.h"
#include "rpc/control/stored_job.h"

namespace rollcall::detail {

/// Follows the log of the workers' job in the store. That is how a node learns of losses even when all of its
/// own workers are frozen. Methods block, and throw the store's errors. For one thread.
class JobWatch {
 public:
  explicit JobWatch(JobStore& store) : store_(store) {}

  /// Reads the job again if its log has changed.
  void refresh();

  /// The job that has been announced and has not ended, or null.
  const StoredJob* job() const { return job_ && !job_->announcement.has_ended ? &*job_ : nullptr; }

  /// That job's view, or null.
  std::shared_ptr<const View> view() const { return job() != nullptr ? job()->view : nullptr; }

  // When all workers die at once, nobody is left to write that into the log. So these three try the ports of
  // the workers that the log takes for alive.

  /// Whether one accepts a connection.
  bool has_reachable_member() const { return probe_members() == Answer::accepted; }

  /// Whether there is none, or each refuses.
  bool has_no_member() const { return probe_members() == Answer::refused; }

  /// Whether the job has no log yet, and the rank 0 that announced it does not refuse.
  bool is_being_founded() const;

 private:
  enum class Answer { refused, unknown, accepted };

  static Answer probe(const WorkerInfo& worker);
  Answer probe_members() const;

  JobStore& store_;
  Store::Values marks_;  // The announcement and the log's head, as they were before `job_` was read.
  std::optional<StoredJob> job_;
};

/// Believes a condition only once it has held for a while, since one look may fall between two steps of a
/// change.
class Confirmation {
 public:
  bool confirm(bool holds_now);

 private:
  TimePoint holds_since_ = kNever;
};

}  // namespace rollcall::detail
