#include "membership/job_log.h"

#include <algorithm>

namespace rollcall::detail {
namespace {

void add_loss(View& view, Loss loss) {
  if (!view.founder_loss && !view.joined_late(loss.rank)) view.founder_loss = loss;
  view.losses.push_back(std::move(loss));
}

// For every kind but `joined`.
void follow_entry(View& view, const LogEntry& entry) {
  using Kind = LogEntry::Kind;
  const auto [rank, incarnation] = entry.process;
  if (entry.kind == Kind::draining) view.phase = View::Phase::draining;
  if (entry.kind == Kind::ended) view.phase = View::Phase::ended;
  if (entry.kind == Kind::leader && view.roster->has_rank(rank)) {
    view.leader = rank;
    view.term = entry.term;
  }
  const bool has_left = entry.kind == Kind::left;
  const bool store_failed = entry.kind == Kind::store_failed;
  if (entry.kind != Kind::lost && !has_left && !store_failed) return;
  if (!view.is_alive(rank) || view.incarnation(rank) != incarnation) return;
  // A worker that is leaving needs no news of that.
  if (rank == view.own_rank && entry.kind != Kind::lost) {
    view.has_left = has_left;
    return;
  }
  add_loss(view, {.rank = rank, .reason = entry.reason, .store_failed = store_failed, .has_left = has_left});
}

bool admits_latecomer(const View& view, const LogEntry& entry) {
  return entry.kind == LogEntry::Kind::joined && view.is_elastic && entry.process.rank >= 0 &&
         entry.process.rank < kMostRanks && !entry.latecomer.name.empty();
}

}  // namespace

JobLog::JobLog(const Member& announcement, std::shared_ptr<const Roster> founders, int own_rank,
               std::size_t kept_whole)
    : kept_whole_(kept_whole), size_to_drop_at_(2 * kept_whole) {
  const int size = founders->size();
  view_ =
      std::make_shared<const View>(View{.epoch = kFoundingIndex,
                                        .own_rank = own_rank,
                                        .roster = std::move(founders),
                                        .generation = announcement.generation,
                                        .founders = size,
                                        .is_elastic = announcement.is_elastic,
                                        .can_elect = announcement.is_elastic && !announcement.hosts_store});
}

LogEntries::const_iterator JobLog::first_after(std::uint64_t index) const {
  return std::ranges::upper_bound(entries_, index, {}, &LogEntry::index);
}

LogEntries JobLog::entries_after(std::uint64_t index, std::size_t most) const {
  const auto first = first_after(index);
  return {first, first + static_cast<std::ptrdiff_t>(std::min<std::size_t>(entries_.end() - first, most))};
}

bool JobLog::is_whole_after(std::uint64_t index) const {
  return index + static_cast<std::uint64_t>(entries_.end() - first_after(index)) >= this->index();
}

void JobLog::apply(const LogEntries& entries, const Subscriber& subscriber) {
  if (entries.empty() || entries.back().index <= index()) return;
  View next = *view_;
  next.latecomer = -1;
  std::shared_ptr<Roster> roster;  // A copy that only `next` has, and that may therefore still change.
  const auto publish = [&] {
    if (next.epoch == index() && next.losses.size() == view_->losses.size()) return;
    view_ = std::make_shared<const View>(next);
    next.latecomer = -1;
    roster = nullptr;
    if (subscriber) subscriber(view_);
  };
  for (const LogEntry& entry : entries) {
    if (entry.index <= next.epoch) continue;
    const int rank = entry.process.rank;
    const bool is_arrival = admits_latecomer(next, entry);
    if (is_arrival) {
      if (rank == next.own_rank && next.has_left) break;
      if (next.is_alive(rank)) add_loss(next, {rank, "another process has taken its place"});
      if (rank == next.own_rank) break;  // A worker's own view never shows its successor.
      if (subscriber) publish();
      if (!roster) next.roster = roster = std::make_shared<Roster>(*next.roster);
      roster->admit(entry);
      std::erase_if(next.losses, [rank](const Loss& loss) { return loss.rank == rank; });
      next.latecomer = rank;
    } else {
      follow_entry(next, entry);
    }
    entries_.push_back(entry);
    next.epoch = entry.index;
    if (is_arrival && subscriber) publish();
  }
  publish();
  if (view_->is_elastic && entries_.size() >= size_to_drop_at_) drop_irrelevant();
}

// What stays of the older entries is the last leader, and for each rank the last arrival and the loss after
// it.
void JobLog::drop_irrelevant() {
  std::vector<bool> has_later_arrival(view_->roster->size());
  bool has_later_leader = false;
  for (std::size_t i = entries_.size() - kept_whole_; i-- > 1;) {
    LogEntry& entry = entries_[i];
    const int rank = entry.process.rank;
    bool is_irrelevant = false;
    if (entry.kind == LogEntry::Kind::leader) {
      is_irrelevant = std::exchange(has_later_leader, true);
    } else if (view_->roster->has_rank(rank)) {
      is_irrelevant = has_later_arrival[rank];
      if (entry.kind == LogEntry::Kind::joined) has_later_arrival[rank] = true;
    }
    if (is_irrelevant) entry.index = 0;
  }
  std::erase_if(entries_, [](const LogEntry& entry) { return entry.index == 0; });
  size_to_drop_at_ = entries_.size() + std::max(kept_whole_, entries_.size() / 4);
}

void JobLog::add_verdict(int rank, std::string reason) {
  View next = *view_;
  next.latecomer = -1;
  add_loss(next, {.rank = rank, .reason = std::move(reason), .declared = false});
  view_ = std::make_shared<const View>(std::move(next));
}

void JobLog::set_own_rank(int rank) {
  View next = *view_;
  auto roster = std::make_shared<Roster>(*next.roster);
  roster->set_own_rank(rank);
  next.roster = std::move(roster);
  next.own_rank = rank;
  next.latecomer = -1;
  view_ = std::make_shared<const View>(std::move(next));
}

}  // namespace rollcall::detail
