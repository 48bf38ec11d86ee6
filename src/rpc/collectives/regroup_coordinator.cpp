#include "rpc/collectives/regroup_coordinator.h"

#include <algorithm>
#include <utility>

#include "rpc/collectives/members.h"
#include "rpc/collectives/timings.h"

namespace rollcall::detail {

std::uint64_t seniority(const View& view, int rank) {
  return view.roster->joined_at(rank) * kMostRanks + rank;
}

RegroupCoordinator::Record& RegroupCoordinator::record_of(const ProcessId& process) {
  if (std::cmp_greater_equal(process.rank, records_.size())) records_.resize(process.rank + 1);
  Record& record = records_[process.rank];
  if (record.incarnation != process.incarnation) record = {process.incarnation};
  return record;
}

void RegroupCoordinator::set_latest(NumberedGroup group) {
  latest_ = std::move(group);
  for (Record& record : records_) record.is_surveyed = false;
}

void RegroupCoordinator::note_report(const ProcessId& sender, const RegroupMessage& report) {
  Record& record = record_of(sender);
  if (report.version < record.version) return;
  if (report.group.sequence > latest_.sequence) set_latest(report.group);
  record.is_refused = record.is_refused && report.version == record.version;
  record.state = record.is_refused ? RegroupState::elsewhere : report.state;
  record.sequence = report.group.sequence;
  record.version = report.version;
  record.min_size = report.min_size;
  record.needs_answer = report.is_repeat;
  has_new_repeat_ = has_new_repeat_ || report.is_repeat;
}

void RegroupCoordinator::advance(const View& view, TimePoint now, RegroupSends& sends) {
  if (!first_epoch_) first_epoch_ = view.epoch;
  Tally tally = take_tally(view, sends);
  if (const std::vector<int> members = choose_members(view, tally); !members.empty()) {
    form_group(view, members);
    tally = take_tally(view, sends);
  }
  const int waiting = static_cast<int>(tally.waiting.size());

  const bool again = std::exchange(has_new_repeat_, false) && now >= next_survey_;
  if (again) next_survey_ = now + kShortestSurveyRepeat;
  if (!tally.waiting.empty()) survey(view, tally, again, sends);

  const bool must_refuse = is_hopeless(view, tally, now);
  for (const int rank : tally.waiting) {
    Record& record = records_[rank];
    RegroupMessage answer{.kind = RegroupMessage::Kind::progress, .version = record.version};
    if (must_refuse && record.min_size > waiting) {
      record.is_refused = true;
      record.state = RegroupState::elsewhere;
      answer.kind = RegroupMessage::Kind::refusal;
    } else if (record.needs_answer) {
      answer.awaited = tally.awaited;
      answer.short_by = std::max(0, tally.min_size - waiting);
    } else {
      continue;
    }
    record.needs_answer = false;
    sends.push_back({{rank, record.incarnation}, std::move(answer)});
  }
}

bool RegroupCoordinator::is_member(const View& view, int rank) const {
  const int position = position_in(latest_.ranks, rank);
  return position >= 0 && latest_.incarnations[position] == view.incarnation(rank);
}

bool RegroupCoordinator::is_expected(const View& view, int rank) const {
  return latest_.ranks.empty() ? !view.joined_late(rank) : is_member(view, rank);
}

RegroupCoordinator::Tally RegroupCoordinator::take_tally(const View& view, RegroupSends& sends) {
  Tally tally;
  for (int rank = 0; rank < view.roster->size(); ++rank) {
    if (!view.is_alive(rank)) continue;
    const ProcessId process{rank, view.incarnation(rank)};
    Record& record = record_of(process);
    if (record.state == RegroupState::in_shutdown) {
      tally.any_in_shutdown = true;
      continue;
    }
    if (is_member(view, rank) && record.sequence < latest_.sequence) {
      if (record.state == RegroupState::waiting)
        sends.push_back({process, {.kind = RegroupMessage::Kind::decision, .group = latest_}});
      record.state = RegroupState::unknown;
    }
    if (record.state == RegroupState::waiting) {
      tally.waiting.push_back(rank);
      tally.min_size = std::max(tally.min_size, record.min_size);
      continue;
    }
    if (record.is_refused && std::exchange(record.needs_answer, false))
      sends.push_back({process, {.kind = RegroupMessage::Kind::refusal, .version = record.version}});
    tally.elsewhere.push_back(rank);
    const bool may_have_later_group =
        record.state == RegroupState::unknown && view.roster->joined_at(rank) <= *first_epoch_;
    if (is_expected(view, rank) || may_have_later_group) tally.awaited.push_back(rank);
  }
  return tally;
}

// A latecomer that wants a larger group than there can be is left to wait, so that it does not stop the rest.
std::vector<int> RegroupCoordinator::choose_members(const View& view, const Tally& tally) const {
  if (!tally.awaited.empty()) return {};
  for (std::vector<int> members = tally.waiting;;) {
    const auto wants_more = [this, size = std::ssize(members)](int rank) {
      return records_[rank].min_size > size;
    };
    for (const int rank : members) {
      if (wants_more(rank) && is_expected(view, rank)) return {};
    }
    if (std::erase_if(members, wants_more) == 0) return members;
  }
}

void RegroupCoordinator::form_group(const View& view, const std::vector<int>& ranks) {
  NumberedGroup group{{seniority(view, view.own_rank), ++groups_formed_, 0}, ranks};
  for (const int rank : ranks) group.incarnations.push_back(view.incarnation(rank));
  set_latest(std::move(group));
}

// Asking again makes up for lost messages. In a job without a leader it is also what finds a worker dead.
void RegroupCoordinator::survey(const View& view, const Tally& tally, bool again, RegroupSends& sends) {
  std::vector<int> ranks = tally.elsewhere;
  // One that seems to wait may have entered shutdown() since, which decides whether the others go on waiting.
  if (again && tally.awaited.empty()) ranks.insert(ranks.end(), tally.waiting.begin(), tally.waiting.end());
  for (const int rank : ranks) {
    Record& record = records_[rank];
    const bool is_first = record.state == RegroupState::unknown && !std::exchange(record.is_surveyed, true);
    if (!is_first && !again) continue;
    sends.push_back(
        {{rank, view.incarnation(rank)},
         {.kind = RegroupMessage::Kind::survey, .group = {latest_.sequence}, .is_repeat = again}});
  }
}

// Workers in shutdown() wait for those in regroup, so that wait needs a limit. If the others are all lost
// instead, the wait for their successors holds up nobody.
bool RegroupCoordinator::is_hopeless(const View& view, const Tally& tally, TimePoint now) {
  const bool can_grow = view.is_elastic && !view.is_over();
  if (tally.waiting.empty() || !tally.elsewhere.empty() || (can_grow && !tally.any_in_shutdown)) {
    stuck_since_.reset();
    return false;
  }
  if (!stuck_since_) stuck_since_ = now;
  if (can_grow && now - *stuck_since_ < rejoin_timeout_) return false;
  stuck_since_.reset();
  return true;
}

}  // namespace rollcall::detail
