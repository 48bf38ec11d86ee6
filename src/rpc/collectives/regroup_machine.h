#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "rpc/collectives/regroup_coordinator.h"

namespace rollcall::detail {

/// One worker's part of regroup, for one name. It has no thread, clock or socket, so tests can run whole jobs
/// of it from a seed. After each input, call flush() and send what it returns.
///
/// A wait ends in one of two ways. While nothing changes, the members of the previous group *renew* it, by
/// one message up and one down each edge of its tree. Otherwise, and whenever that takes long, each worker
/// reports to the coordinator, which *forms* a group. A worker that has reported is *fenced*: it takes no
/// part in a renewal until the coordinator has sent it a group, so the two ways never give rival groups.
class RegroupMachine {
 public:
  RegroupMachine(std::shared_ptr<const View> view, Duration rejoin_timeout);

  /// Views must come in order, but some may be skipped.
  void set_view(const std::shared_ptr<const View>& view);

  /// The application begins to wait. The state must be `elsewhere`.
  void enter(int min_size);

  /// The wait has gone on. Only this makes up for lost messages, so call it at intervals.
  void repeat();

  /// The application stops waiting, if it does.
  void withdraw();

  void enter_shutdown();
  void receive(const ProcessId& sender, const RegroupMessage& message);

  /// Returns the messages for other workers.
  RegroupSends flush(TimePoint now);

  /// A wait has ended once this is no longer `waiting`. It has succeeded if group() has changed.
  RegroupState state() const { return state_; }
  const NumberedGroup& group() const { return group_; }
  const View& view() const { return *view_; }
  int coordinator() const { return coordinator_.rank; }

  /// The `ready` and `renewed` messages that a renewal still lacks, in the order in which they are needed.
  /// Here `to` is the sender. Empty unless this worker waits for a renewal.
  RegroupSends awaited_for_renewal() const;

  /// What the coordinator has lately said about this wait, if anything.
  const std::optional<RegroupMessage>& progress() const { return progress_; }

 private:
  ProcessId self() const { return {view_->own_rank, view_->incarnation(view_->own_rank)}; }
  ProcessId member_at(int position) const { return {group_.ranks[position], group_.incarnations[position]}; }
  bool is_fenced() const { return fence_ && *fence_ >= group_.sequence; }
  bool can_renew() const;
  bool knows_members_of(const NumberedGroup& group) const;

  void choose_coordinator();
  void set_state(RegroupState state);
  void report(bool is_repeat = false);
  void receive_from_coordinator(const RegroupMessage& message);
  void pass_up_if_ready();
  void renew();

  std::shared_ptr<const View> view_;
  ProcessId coordinator_;
  RegroupState state_ = RegroupState::elsewhere;
  std::uint64_t version_ = 0;
  int min_size_ = 0;
  NumberedGroup group_;

  std::optional<GroupSequence> fence_;  // Groups up to this one must not be renewed.
  std::map<int, GroupSequence> ready_;  // By a child's rank: the latest group that it was ready to renew.
  std::optional<RegroupMessage> progress_;
  bool awaits_progress_ = false;

  RegroupCoordinator coordination_;
  bool coordination_has_news_ = false;
  RegroupSends sends_;
};

}  // namespace rollcall::detail
