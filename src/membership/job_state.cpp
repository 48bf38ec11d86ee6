#include "membership/job_state.h"

namespace rollcall::detail {

void JobState::install_table(const std::string& generation, std::string_view table) {
  std::shared_ptr<const Roster> roster = settings.decode_roster(table, own_rank());
  generation_ = generation;
  log_ = founding_entries();
  publish({.epoch = log_.size(), .own_rank = own_rank(), .roster = std::move(roster)});
}

bool JobState::is_current(const ProcessId& process) const {
  return roster().has_rank(process.rank) && process_of(process.rank) == process;
}

void JobState::apply(const LogEntries& entries) {
  if (entries.empty() || entries.back().index <= log_.size()) return;
  View next = *view_;
  for (const LogEntry& entry : entries) {
    if (entry.index != log_.size() + 1) continue;
    log_.push_back(entry);
    const int rank = entry.process.rank;
    if (!is_current(entry.process) || next.is_lost(rank)) continue;
    const bool has_left = entry.kind == LogEntry::Kind::left;
    if (entry.kind == LogEntry::Kind::leader) next.leader = rank;
    // A worker that is leaving needs no news of that.
    if (entry.kind == LogEntry::Kind::lost || (has_left && rank != own_rank())) {
      std::string reason = entry.reason.empty() ? "rank 0's log says why" : entry.reason;
      next.losses.push_back({.rank = rank, .reason = std::move(reason), .store_failed = has_left});
    }
  }
  if (std::exchange(next.epoch, log_.size()) != log_.size()) publish(std::move(next));
}

void JobState::give_up_on(int rank, std::string reason) {
  if (view_->is_lost(rank)) return;
  View next = *view_;
  next.losses.push_back({.rank = rank, .reason = std::move(reason), .declared = false});
  publish(std::move(next));
}

void JobState::publish(View view) {
  view_ = std::make_shared<const View>(std::move(view));
  is_over_ = view_->is_over();
  scheduler_.emit(effect::PublishView{view_});
}

}  // namespace rollcall::detail
