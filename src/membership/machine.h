#pragma once

#include <vector>

#include "membership/departure.h"
#include "membership/election.h"
#include "membership/events.h"

namespace rollcall::detail {

/// One worker's part in the protocol of who is in the job: joining, finding losses, choosing a leader,
/// barriers and leaving.
///
/// It has no thread, clock, socket or randomness. A driver feeds it events and carries out the effects, in
/// order. The control plane is the driver in a real job, and tests/sim is another. One thread at a time may
/// use it.
class Machine {
 public:
  explicit Machine(MembershipSettings settings);
  Machine(const Machine&) = delete;
  ~Machine() { scheduler_.cancel_all(); }

  /// `now` must never go back.
  std::vector<Effect> step(const Event& event, TimePoint now);

  /// Whether that worker is pinged for as long as it lives.
  bool always_watches(int rank) const { return detector_.always_watches(rank); }

  /// The key that opens this worker's next barrier, once it has joined.
  std::string next_release_key() const { return rounds_.next_release_key(); }

  /// Its copy of the job's log, once it has joined.
  const LogEntries& log() const { return job_.log().entries(); }

 private:
  void handle(const Event& event);
  Procedure<> serve(Procedure<> request);
  void answer(const event::PingReceived& received);
  Procedure<> join(event::JoinRequested request);
  void start_running();
  Procedure<> run(event::Requested request);
  Procedure<> throw_first_cause(Error failure);

  Scheduler scheduler_;
  JobState job_;
  StoreClient store_{scheduler_, job_};
  StoredLog log_{scheduler_, job_, store_};
  FailureDetector detector_;
  Leadership leadership_{scheduler_, job_, store_, log_, detector_};
  Election election_{scheduler_, job_, store_, log_, detector_, leadership_};
  Rounds rounds_{scheduler_, job_, store_, log_, detector_, leadership_};
  Departure departure_{scheduler_, job_, store_, log_, detector_, leadership_, rounds_};
  std::uint64_t tries_to_join_ = 0;
  TimePoint timer_ = kNever;
};

}  // namespace rollcall::detail
