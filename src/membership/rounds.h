#pragma once

#include <optional>
#include <string>
#include <vector>

#include "membership/failure_detector.h"
#include "membership/leadership.h"

namespace rollcall::detail {

/// A job's barriers and its way out, as one numbered series of rounds. In each round every worker sets its
/// *arrival* key; the leader waits for the arrivals of all that are alive, and sets the *release* key. No
/// wait has a time limit.
class Rounds {
 public:
  Rounds(Scheduler& scheduler, JobState& job, StoreClient& store, FailureDetector& detector,
         Leadership& leadership);

  /// Throws worker_lost, naming the first loss; `unavailable` if the store has failed, or if a worker has
  /// entered shutdown() instead of a barrier; or not_initialized once the job is abandoned. Only a barrier
  /// fails over every loss at once: shutting down goes on without lost followers, and `drain` names them at
  /// its end.
  Procedure<> run(event::Requested request);

  /// The key that opens this worker's next barrier.
  std::string next_release_key() const { return job_.keys().release(round_); }

 private:
  enum class Purpose { barrier, entering_shutdown, draining };

  Procedure<> pass_barrier();
  Procedure<> enter_shutdown();
  Procedure<> drain();
  Procedure<> leave();
  Procedure<> throw_first_cause(Error failure);

  Procedure<Arrival> await_idleness();
  Procedure<Release> run_round(Purpose purpose, Arrival own);
  Procedure<Release> follow_round(Purpose purpose, Arrival own);
  Procedure<Release> lead_round(Purpose purpose, Arrival own);
  Release decide(Purpose purpose, Arrival own, const RankKeys& awaited, const StoreClient::Strings& arrivals);
  bool may_depart(const Arrival& sum);
  Procedure<> depart();
  Procedure<> await_departures();

  TimePoint next_wake(const Reminder& reminder) const;
  void throw_if_lost(Purpose purpose) const;
  std::vector<int> living_followers() const;
  RankKeys arrival_keys() const;
  std::string describe_wait(Purpose purpose, const std::string& awaited) const;
  std::string describe_ranks(const std::vector<int>& ranks) const;

  Scheduler& scheduler_;
  JobState& job_;
  StoreClient& store_;
  FailureDetector& detector_;
  Leadership& leadership_;
  std::uint64_t round_ = 0;
  bool has_arrived_ = false;  // At round_, which a loss then interrupted.
  bool has_departed_ = false;

  // The leader's: the sum of the activity in the last round of draining, with the epoch at that time.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> last_count_;
  TimePoint give_up_at_ = kNever;  // On abandoned calls, unless that count changes first.
};

}  // namespace rollcall::detail
