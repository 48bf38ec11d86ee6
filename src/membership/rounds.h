#pragma once

#include <optional>
#include <string>
#include <vector>

#include "membership/leadership.h"

namespace rollcall::detail {

/// A job's barriers and the steps of its shutdown, as one numbered series of rounds. In each round every
/// worker sets its *arrival* key; one waits for the arrivals of all that are alive, and sets the *release*
/// key. No wait has a time limit.
///
/// The rounds before draining are the founders', and rank 0 opens them. Those of draining are everybody's,
/// and the leader opens them; a new leader starts a new series.
class Rounds {
 public:
  enum class Purpose { barrier, entering_shutdown, draining };

  Rounds(Scheduler& scheduler, JobState& job, StoreClient& store, StoredLog& log, FailureDetector& detector,
         Leadership& leadership);

  /// Throws worker_lost once a founder is lost; `unavailable` if a worker has entered shutdown() instead, or
  /// at the first barrier if one cannot reach another; or invalid_argument on a latecomer.
  Procedure<> pass_barrier();

  /// Gives nothing if the round can no longer end: for a barrier, or in an elastic job before draining, once
  /// a founder is lost; and while an elastic job drains, once it has a new leader or has ended.
  Procedure<std::optional<Release>> run(Purpose purpose, Arrival own);

  /// The key that opens this worker's next barrier.
  std::string next_release_key() const { return job_.keys().release(round_); }

  /// When a sleep on the store must end, to log a line or to look whether the job's keys are still there.
  TimePoint next_wake(const Reminder& reminder) const;

  /// "ranks 1-2 ('a', 'b')".
  std::string describe_ranks(const std::vector<int>& ranks) const;

 private:
  Procedure<std::optional<Release>> follow(Purpose purpose, Arrival own);
  Procedure<std::optional<Release>> lead(Purpose purpose, Arrival own);
  Release decide(Purpose purpose, const Arrival& own, const RankKeys& awaited,
                 const StoreClient::Strings& arrivals);
  bool may_depart(const Arrival& sum);

  Procedure<> release_over_loss();
  bool is_broken(Purpose purpose) const;
  int opener(Purpose purpose) const { return purpose == Purpose::draining ? job_.view().leader : 0; }
  RankKeys arrival_keys(Purpose purpose, bool with_opener = false) const;
  std::string describe_wait(Purpose purpose, const std::string& awaited) const;

  Scheduler& scheduler_;
  JobState& job_;
  StoreClient& store_;
  StoredLog& log_;
  FailureDetector& detector_;
  Leadership& leadership_;
  std::uint64_t round_ = 0;
  std::uint64_t draining_term_ = 0;  // Of an elastic job's series of rounds.
  bool has_arrived_ = false;         // At round_, which a loss then interrupted.

  // The leader's: the sum of the activity in the last round of draining, with the epoch at that time.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> last_count_;
  TimePoint give_up_at_ = kNever;  // On abandoned calls, unless that count changes first.
};

}  // namespace rollcall::detail
