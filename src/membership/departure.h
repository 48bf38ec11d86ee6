#pragma once

#include "membership/rounds.h"

namespace rollcall::detail {

/// A worker's ways out of the job. Each serves the request of its name, which events.h explains, and throws
/// `cancelled` once the job is over for this worker, or the store's failure.
class Departure {
 public:
  Departure(Scheduler& scheduler, JobState& job, StoreClient& store, StoredLog& log,
            FailureDetector& detector, Leadership& leadership, Rounds& rounds);

  Procedure<> enter_shutdown();

  /// At its end, throws worker_lost for the founders' places that are empty.
  Procedure<> drain();

  Procedure<> withdraw();
  Procedure<> leave();

 private:
  Procedure<> await_draining();
  Procedure<> begin_draining_when_ready(Reminder& reminder);
  std::vector<Loss> lost_founders() const;
  Procedure<Arrival> await_idleness();
  Procedure<> depart();
  Procedure<> await_departures();
  std::vector<int> living_followers() const;
  void throw_if_stuck() const;

  Scheduler& scheduler_;
  JobState& job_;
  StoreClient& store_;
  StoredLog& log_;
  FailureDetector& detector_;
  Leadership& leadership_;
  Rounds& rounds_;
  bool has_departed_ = false;
};

}  // namespace rollcall::detail
