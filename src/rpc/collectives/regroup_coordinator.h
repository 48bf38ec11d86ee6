#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "membership/view.h"
#include "rpc/collectives/regroup_messages.h"

namespace rollcall::detail {

struct RegroupSend {
  ProcessId to;
  RegroupMessage message;
};
using RegroupSends = std::vector<RegroupSend>;

/// Orders processes by when they joined, and then by rank. The living one with the lowest is the coordinator,
/// so that changes only when it is lost, and never to a process that an earlier view put before it.
std::uint64_t seniority(const View& view, int rank);

/// The coordinator's part of regroup, for one name: it forms a group from the workers' reports.
///
/// It needs no memory of earlier coordinators. A worker that has reported takes a new group from nobody else
/// until this coordinator has sent it one, so the reports together show the latest group that any living
/// worker has. Members that still wait for that group get it, and only then can another be formed.
class RegroupCoordinator {
 public:
  explicit RegroupCoordinator(Duration rejoin_timeout) : rejoin_timeout_(rejoin_timeout) {}

  /// Notes the report of a living worker, whose view may have made this worker the coordinator sooner than
  /// its own does.
  void note_report(const ProcessId& sender, const RegroupMessage& report);

  /// Does what the reports and the view allow. Call it only while this worker is the coordinator.
  void advance(const View& view, TimePoint now, RegroupSends& sends);

 private:
  /// What a worker has last reported.
  struct Record {
    int incarnation = 0;
    RegroupState state = RegroupState::unknown;
    GroupSequence sequence{};
    std::uint64_t version = 0;
    int min_size = 0;
    bool is_surveyed = false;   // Since `latest_` last changed.
    bool is_refused = false;    // The wait of this version.
    bool needs_answer = false;  // It has repeated its report.
  };

  /// The living workers, by what they are doing.
  struct Tally {
    std::vector<int> waiting;
    std::vector<int> elsewhere;  // Those whose state is unknown too.
    std::vector<int> awaited;    // Those of `elsewhere` that no group can be formed without.
    bool any_in_shutdown = false;
    int min_size = 0;  // The largest among those that wait.
  };

  Record& record_of(const ProcessId& process);
  void set_latest(NumberedGroup group);

  // These are about the process that has the rank in the view, and the latest group.
  bool is_member(const View& view, int rank) const;
  bool is_expected(const View& view, int rank) const;

  /// Also sends the latest group to the members that still wait for it.
  Tally take_tally(const View& view, RegroupSends& sends);

  /// Empty if no group can be formed yet.
  std::vector<int> choose_members(const View& view, const Tally& tally) const;

  void form_group(const View& view, const std::vector<int>& ranks);
  void survey(const View& view, const Tally& tally, bool again, RegroupSends& sends);
  bool is_hopeless(const View& view, const Tally& tally, TimePoint now);

  const Duration rejoin_timeout_;
  std::vector<Record> records_;  // By rank.
  NumberedGroup latest_;
  std::uint64_t groups_formed_ = 0;
  std::optional<std::uint64_t> first_epoch_;  // Of the view in which it first acted.
  bool has_new_repeat_ = false;
  TimePoint next_survey_{};
  std::optional<TimePoint> stuck_since_;  // Since when only a latecomer could have met `min_size`.
};

}  // namespace rollcall::detail
