#pragma once

#include <rollcall/error.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "membership/roster.h"

namespace rollcall::detail {

/// A process that is out of the job for good.
struct Loss {
  int rank = 0;
  std::string reason;

  /// Whether it is in the job's log. A worker that has lost its leader, and cannot elect another, also has
  /// verdicts of its own, which it does not pass on.
  bool declared = true;

  /// Whether this is the leader leaving because the store has failed, with that failure as the reason.
  bool store_failed = false;

  /// Whether it went by leave().
  bool has_left = false;
};

/// Who is in the job, as one worker knew it at one moment. A view never changes, so any thread may read it.
///
/// A worker's views follow each other in small steps. From one to the next, either losses are appended, or
/// one latecomer joins. A process is always seen as lost before its successor joins.
struct View {
  /// A fixed job is always `running` here, since its shutdown is in no log.
  enum class Phase { running, draining, ended };

  /// The index of the last entry of the job's log that this view includes.
  std::uint64_t epoch = 0;

  int own_rank = 0;  ///< -1 for a process that only reads the job's log.
  int leader = 0;    ///< The rank that declares losses and admits latecomers.
  std::uint64_t term = 1;
  Phase phase = Phase::running;

  std::shared_ptr<const Roster> roster{};

  /// The places that are empty now, in the order in which this worker learned of them.
  std::vector<Loss> losses{};

  /// The rank of the latecomer that the view before this one lacked, or -1.
  int latecomer = -1;

  /// The first loss of a process that started the job. It stays when that place is filled again.
  std::optional<Loss> founder_loss{};

  /// Whether this worker's own leave() is in the log. That is not among its losses.
  bool has_left = false;

  // The rest is the same in all views of a job.

  std::string generation{};  ///< Tells this job from any other.
  int founders = 0;          ///< How many workers started the job.
  bool is_elastic = false;

  /// Whether another worker takes the lead when the leader goes: the job is elastic, and its store does not
  /// run in rank 0.
  bool can_elect = false;

  /// Null unless that rank's place is empty.
  const Loss* find_loss(int rank) const;
  bool is_lost(int rank) const { return find_loss(rank) != nullptr; }
  bool is_alive(int rank) const { return roster->has_rank(rank) && !is_lost(rank); }

  /// The rank of the living worker with that nonce, or -1.
  int rank_of_nonce(std::uint64_t nonce) const;

  /// Ascending.
  std::vector<int> living_ranks() const;

  /// Whether this worker is lost, or its leader is and can have no successor.
  bool is_over() const { return is_lost(own_rank) || (!can_elect && is_lost(leader)); }

  /// Tells the processes that hold one rank in turn apart: 0 for the first.
  int incarnation(int rank) const { return roster->incarnation(rank); }

  /// Whether that rank's process replaced another, or was added to the running job.
  bool joined_late(int rank) const { return rank >= founders || incarnation(rank) > 0; }

  /// worker_lost, naming the first of these losses and listing the others. There must be at least one.
  Error lost_error(const std::vector<Loss>& named) const;
};

}  // namespace rollcall::detail
