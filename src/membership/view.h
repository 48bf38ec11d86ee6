#pragma once

#include <rollcall/error.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "membership/roster.h"

namespace rollcall::detail {

/// A worker that is out of the job for good.
struct Loss {
  int rank = 0;
  std::string reason;

  /// Whether it is in the job's log. A worker that has lost its leader also has verdicts of its own, which it
  /// does not pass on.
  bool declared = true;

  /// Whether this is the leader leaving because the store has failed, with that failure as the reason.
  bool store_failed = false;
};

/// Who is in the job, as one worker knew it at one moment. A view never changes, so any thread may read it.
struct View {
  /// The index of the last entry of the job's log that this view includes.
  std::uint64_t epoch = 0;

  int own_rank = 0;
  int leader = 0;  ///< The rank that declares losses and opens barriers.

  /// Every worker that has been in the job, the lost ones too.
  std::shared_ptr<const Roster> roster{};

  /// In the order in which this worker learned of them.
  std::vector<Loss> losses{};

  /// Null unless that rank's worker is lost.
  const Loss* find_loss(int rank) const;
  bool is_lost(int rank) const { return find_loss(rank) != nullptr; }

  /// Whether this worker or its leader is lost, so that no barrier can open any more.
  bool is_over() const { return is_lost(own_rank) || is_lost(leader); }

  /// Tells the processes that hold one rank in turn apart: 0 for the first.
  int incarnation(int rank) const { return roster->incarnation(rank); }

  /// worker_lost, naming the first of these losses and listing the others. There must be at least one.
  Error lost_error(const std::vector<Loss>& named) const;
};

}  // namespace rollcall::detail
