#include "membership/job_state.h"

namespace rollcall::detail {

void JobState::start_log(const Member& announcement, std::string_view table, int own_rank) {
  log_.emplace(announcement, settings.decode_roster(table, own_rank), own_rank, settings.entries_in_head);
  announcement_ = announcement;
}

void JobState::install_table(const Member& announcement, std::string_view table) {
  start_log(announcement, table, settings.self.info.rank);
  publish_first_view();
}

void JobState::observe(const Member& announcement, std::string_view table) {
  start_log(announcement, table, -1);
}

void JobState::enter(int rank) {
  log_->set_own_rank(rank);
  publish_first_view();
}

void JobState::publish_first_view() {
  has_joined_ = true;
  if (view().is_elastic) leader_hosts_store = announcement_.hosts_store;
  scheduler_.emit(effect::EnterGeneration{announcement_.generation, process_of(own_rank())});
  publish(log_->view());
}

void JobState::throw_if_over() const {
  if (is_abandoned) throw Error(ErrorCode::not_initialized, "this worker has left the job");
  throw_if_lost();
}

void JobState::throw_if_lost() const {
  if (!is_over_) return;
  // An elastic job has outlived its other losses, so they are not the cause.
  if (!view().is_elastic) throw view().lost_error(view().losses);
  throw view().lost_error({*view().find_loss(view().is_lost(own_rank()) ? own_rank() : view().leader)});
}

bool JobState::is_current(const ProcessId& process) const {
  return roster().has_rank(process.rank) && process_of(process.rank) == process;
}

void JobState::apply(const LogEntries& entries) {
  if (!has_joined_) return log_->apply(entries);
  log_->apply(entries, [this](const std::shared_ptr<const View>& view) { publish(view); });
}

void JobState::give_up_on(int rank, std::string reason) {
  if (view().is_lost(rank)) return;
  log_->add_verdict(rank, std::move(reason));
  publish(log_->view());
}

void JobState::depose() {
  // The keys of a job that has ended are meant to go.
  if (view().phase == View::Phase::ended || view().has_left) return;
  is_deposed_ = true;
  give_up_on(own_rank(),
             concat(view().is_elastic ? "the job has ended without it, or " : "", kDeposedReason));
}

void JobState::publish(const std::shared_ptr<const View>& view) {
  if (view->latecomer >= 0) {
    empty_since_.erase(view->latecomer);
    changed_ranks_.push_back(view->latecomer);
  }
  for (std::size_t i = empty_since_.size(); i < view->losses.size(); ++i) {
    empty_since_.emplace(view->losses[i].rank, scheduler_.now());
    changed_ranks_.push_back(view->losses[i].rank);
  }
  is_over_ = view->is_over();
  scheduler_.emit(effect::PublishView{view});
}

}  // namespace rollcall::detail
