#include "rpc/collectives/regroup_machine.h"

#include <algorithm>
#include <utility>

#include "rpc/collectives/members.h"

namespace rollcall::detail {

RegroupMachine::RegroupMachine(std::shared_ptr<const View> view, Duration rejoin_timeout)
    : view_(std::move(view)), coordination_(rejoin_timeout) {
  choose_coordinator();
}

void RegroupMachine::choose_coordinator() {
  int eldest = view_->own_rank;
  for (int rank = 0; rank < view_->roster->size(); ++rank) {
    if (view_->is_alive(rank) && seniority(*view_, rank) < seniority(*view_, eldest)) eldest = rank;
  }
  coordinator_ = {eldest, view_->incarnation(eldest)};
}

void RegroupMachine::set_view(const std::shared_ptr<const View>& view) {
  if (view == view_) return;
  view_ = view;
  coordination_has_news_ = true;
  const bool has_new_coordinator = !is_living(*view_, coordinator_);
  if (has_new_coordinator) {
    choose_coordinator();
    progress_.reset();
  }
  // A waiting worker may have had to ignore a group with a member that it has only now heard of.
  if (state_ == RegroupState::waiting ? !can_renew() : has_new_coordinator && is_fenced()) report();
}

void RegroupMachine::set_state(RegroupState state) {
  state_ = state;
  ++version_;
  progress_.reset();
  awaits_progress_ = false;
}

void RegroupMachine::enter(int min_size) {
  set_state(RegroupState::waiting);
  min_size_ = min_size;
  if (!can_renew()) return report();
  pass_up_if_ready();
}

void RegroupMachine::repeat() {
  if (state_ != RegroupState::waiting) return;
  if (std::exchange(awaits_progress_, true)) progress_.reset();
  report(true);
}

void RegroupMachine::withdraw() {
  if (state_ != RegroupState::waiting) return;
  set_state(RegroupState::elsewhere);
  report();
}

void RegroupMachine::enter_shutdown() {
  set_state(RegroupState::in_shutdown);
  if (is_fenced()) report();
}

void RegroupMachine::report(bool is_repeat) {
  if (!is_fenced()) fence_ = group_.sequence;
  sends_.push_back(
      {coordinator_, {RegroupMessage::Kind::report, group_, state_, version_, min_size_, is_repeat}});
}

void RegroupMachine::receive(const ProcessId& sender, const RegroupMessage& message) {
  const GroupSequence& sequence = message.group.sequence;
  if (!is_living(*view_, sender) || message.group.ranks.size() != message.group.incarnations.size()) return;
  switch (message.kind) {
    case RegroupMessage::Kind::ready:
      if (sequence <= ready_[sender.rank]) return;
      ready_[sender.rank] = sequence;
      if (sequence == group_.sequence && can_renew()) pass_up_if_ready();
      return;
    case RegroupMessage::Kind::renewed:
      if (sequence == group_.sequence && state_ == RegroupState::waiting && !is_fenced()) renew();
      return;
    case RegroupMessage::Kind::report:
      coordination_.note_report(sender, message);
      coordination_has_news_ = true;
      // The sender has given up this worker's coordinator. In a job without a leader, only a message to that
      // one makes this worker find it lost too. The same goes for a survey from another worker.
      if (message.is_repeat && coordinator_ != self()) report();
      return;
    case RegroupMessage::Kind::survey:
      if (!fence_ || *fence_ < sequence) fence_ = sequence;
      return report();
    default:
      if (sender == coordinator_ && state_ == RegroupState::waiting) receive_from_coordinator(message);
  }
}

void RegroupMachine::receive_from_coordinator(const RegroupMessage& message) {
  if (message.kind == RegroupMessage::Kind::decision) {
    if (message.group.sequence <= group_.sequence || !knows_members_of(message.group)) return;
    group_ = message.group;
    set_state(RegroupState::elsewhere);
    // The coordinator has asked about this very group already, as others wait for the next one.
    if (is_fenced()) report();
  } else if (message.version == version_ && message.kind == RegroupMessage::Kind::refusal) {
    set_state(RegroupState::elsewhere);
  } else if (message.version == version_) {
    progress_ = message;
    awaits_progress_ = false;
  }
}

// The group's collectives can call only processes that the view has had.
bool RegroupMachine::knows_members_of(const NumberedGroup& group) const {
  for (std::size_t i = 0; i < group.ranks.size(); ++i) {
    const int rank = group.ranks[i];
    if (!view_->roster->has_rank(rank) || view_->incarnation(rank) < group.incarnations[i]) return false;
  }
  return position_in(group.ranks, view_->own_rank) >= 0;
}

bool RegroupMachine::can_renew() const {
  const int size = static_cast<int>(group_.ranks.size());
  if (state_ != RegroupState::waiting || is_fenced() || size < min_size_) return false;
  for (int position = 0; position < size; ++position) {
    if (!is_living(*view_, member_at(position))) return false;
  }
  return true;
}

RegroupSends RegroupMachine::awaited_for_renewal() const {
  RegroupSends awaited;
  if (!can_renew()) return awaited;
  const int position = position_in(group_.ranks, view_->own_rank);
  const auto [first, end] = tree_children(position, static_cast<int>(group_.ranks.size()));
  for (int child = first; child < end; ++child) {
    const auto ready = ready_.find(group_.ranks[child]);
    if (ready == ready_.end() || ready->second != group_.sequence)
      awaited.push_back({member_at(child), {RegroupMessage::Kind::ready, {group_.sequence}}});
  }
  if (position != 0)
    awaited.push_back({member_at(tree_parent(position)), {RegroupMessage::Kind::renewed, {group_.sequence}}});
  return awaited;
}

void RegroupMachine::pass_up_if_ready() {
  const int position = position_in(group_.ranks, view_->own_rank);
  const auto [first, end] = tree_children(position, static_cast<int>(group_.ranks.size()));
  for (int child = first; child < end; ++child) {
    if (ready_[group_.ranks[child]] != group_.sequence) return;
  }
  if (position == 0) return renew();
  sends_.push_back({member_at(tree_parent(position)), {RegroupMessage::Kind::ready, {group_.sequence}}});
}

void RegroupMachine::renew() {
  const int position = position_in(group_.ranks, view_->own_rank);
  const auto [first, end] = tree_children(position, static_cast<int>(group_.ranks.size()));
  for (int child = first; child < end; ++child)
    sends_.push_back({member_at(child), {RegroupMessage::Kind::renewed, {group_.sequence}}});
  ++group_.sequence.renewed;
  set_state(RegroupState::elsewhere);
}

RegroupSends RegroupMachine::flush(TimePoint now) {
  RegroupSends outgoing;
  // The others have another coordinator by now, if this worker was theirs.
  if (view_->is_lost(view_->own_rank) || view_->has_left) {
    sends_.clear();
    return outgoing;
  }
  for (;;) {
    if (std::exchange(coordination_has_news_, false) && coordinator_ == self())
      coordination_.advance(*view_, now, sends_);
    if (sends_.empty()) return outgoing;
    for (RegroupSend& send : std::exchange(sends_, {})) {
      if (send.to == self()) {
        receive(send.to, send.message);
      } else {
        outgoing.push_back(std::move(send));
      }
    }
  }
}

}  // namespace rollcall::detail
