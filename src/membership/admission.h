#pragma once

#include <functional>
#include <string>

#include "membership/leadership.h"

// How the founders of a job find each other, and how latecomers get into an elastic one.
//
// Rank 0 announces a random *generation*, which prefixes the job's keys. Each other worker claims its rank
// under that prefix. Rank 0 checks the claims and writes the *outcome*, which is the table of all workers.
// Whoever first sees that joining must fail writes that failure as the outcome instead.
//
// Keys that a dead job left behind do no harm: a worker believes only a table that holds its own nonce, or a
// failure whose rank 0 is alive.
namespace rollcall::detail {

/// One try at joining, and the parts of the machine that it works with.
struct Admission {
  Scheduler& scheduler;
  JobState& job;
  StoreClient& store;
  StoredLog& log;
  FailureDetector& detector;

  /// Starts what a worker does for as long as it is in the job. Call it right after the first view.
  std::function<void()> start_running;

  event::JoinRequested request;
  Reminder reminder{scheduler, job.settings.first_warning};

  const Member& self() const { return job.settings.self; }
  bool is_overdue() const { return scheduler.now() >= request.deadline; }

  /// When a sleep on the store must end, to log a line or to look around.
  TimePoint next_wake() const;

  /// Logs which ranks are awaited, unless the list is empty.
  void report_missing(const std::vector<int>& missing);
  Error timeout_error(const std::vector<int>& missing) const;
};

// The next two end with this worker in the job. They throw join_conflict, `timeout`, worker_lost or
// `unauthenticated`, which are final; or `unavailable`, after which the process may try again with a new
// connection to the store.

/// Rank 0's part. The generation must differ from that of any earlier try.
Procedure<> create_job(Admission& admission, std::string generation);

/// The part of every other rank.
Procedure<> follow_announcement(Admission& admission);

/// For a rank 0 that finds another's announcement: returns once that job is known to be over, or has
/// admitted this process.
Procedure<> await_end_of_rival(Admission& admission, Member rival);

/// Joins an elastic job that has this table of founders. It returns without having joined if that job is
/// over.
Procedure<> join_running_job(Admission& admission, Member announcement, std::string table);

/// For pinging a process by its record.
PingTarget target_of_member(const Member& member, int rank, std::string generation);

Error other_token_error(const Member& master);
Error join_conflict(const std::string& problem, const Member& culprit);

/// What keeps the two from ever being in one job.
std::optional<Error> find_incompatibility(const Member& master, const Member& other);

/// The same for two founders, who must agree on the world size too.
std::optional<Error> find_disagreement(const Member& master, const Member& other);
Error lost_while_joining(const Member& member, const std::string& reason);

}  // namespace rollcall::detail
