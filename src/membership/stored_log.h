#pragma once

#include "membership/store_client.h"

namespace rollcall::detail {

/// The job's log in the store. Its end is one key, the *head*, and its beginning a snapshot that the head
/// names.
///
/// Every write swaps the head against the value that the writer last saw, and no value comes twice. So a
/// leader that wakes up after another has taken over finds its write refused, whatever the clocks say.
class StoredLog {
 public:
  StoredLog(Scheduler& scheduler, JobState& job, StoreClient& store)
      : scheduler_(scheduler), job_(job), store_(store) {}

  /// For rank 0, before it publishes the table: writes the first head.
  Procedure<> create(JobKeys keys);

  /// Forgets what it has seen, before it is used for another job.
  void reset();

  /// The latest head that this worker has seen. The job's log here includes its entries.
  const LogHead& head() const { return head_; }

  /// Whether the head has been deleted, or another job has taken over. That deposes a worker that could lead.
  bool is_gone() const { return is_gone_; }

  /// Brings head() and the job's log up to date.
  Procedure<> read();

  /// Reads until the job's log reaches that index, which pings may also bring about.
  Procedure<> catch_up(std::uint64_t index);

  /// Throws `cancelled`, after deposing this worker, if the head has been deleted.
  Procedure<> confirm();

  /// Replaces head() by `next`, a changed copy of it, with these entries appended. If somebody else has
  /// written first, it reads what they wrote instead and returns false.
  Procedure<bool> swap(LogHead next, LogEntries entries = {});

 private:
  Procedure<> write_snapshot(LogHead& next, const LogEntries& entries);
  Procedure<bool> take(std::string stored);
  void note_gone();

  Scheduler& scheduler_;
  JobState& job_;
  StoreClient& store_;
  LogHead head_;
  bool is_gone_ = false;
};

/// The keys of the chunks of that head's snapshot.
std::vector<std::string> snapshot_keys(const JobKeys& keys, const LogHead& head);

}  // namespace rollcall::detail
