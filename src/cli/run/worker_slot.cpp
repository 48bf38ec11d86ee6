#include "cli/run/worker_slot.h"

#include <algorithm>
#include <csignal>

#include "base/text.h"
#include "cli/common/timings.h"

namespace rollcall::detail {

std::string WorkerSlot::title() const {
  return job_.adds_workers ? concat("added worker ", local_rank_)
                           : concat("rank ", placement_.layout.first_rank + local_rank_);
}

Variables WorkerSlot::variables() const {
  // An added worker gets its rank from the job, and an empty value removes one that it would inherit.
  const std::string rank = job_.adds_workers ? "" : concat(placement_.layout.first_rank + local_rank_);
  const std::string world_size = job_.adds_workers ? "" : concat(placement_.layout.world_size);
  Variables variables{{"ROLLCALL_ELASTIC", "1"},
                      {"ROLLCALL_ATTEMPT", concat(restarts_)},
                      {"ROLLCALL_MASTER", placement_.layout.master_url},
                      {"ROLLCALL_RUN_ID", job_.run_id},
                      {"ROLLCALL_TOKEN", placement_.credentials.token},
                      {"ROLLCALL_TLS", placement_.credentials.tls ? "1" : ""},
                      {"ROLLCALL_RANK", rank},
                      {"RANK", rank},
                      {"ROLLCALL_WORLD_SIZE", world_size},
                      {"WORLD_SIZE", world_size}};
  if (!job_.join_timeout_in_url.empty()) variables["ROLLCALL_JOIN_TIMEOUT"] = job_.join_timeout_in_url;
  return variables;
}

void WorkerSlot::start() {
  restart_at_ = kNever;
  started_at_ = Clock::now();
  worker_ = std::make_unique<ElasticWorker>(job_, placement_.layout, local_rank_, title(), variables(),
                                            output_, stopper_);
}

bool WorkerSlot::note_exit(int wait_status) {
  const std::unique_ptr<ElasticWorker> ended = std::move(worker_);
  had_seen_draining_ = ended->has_seen_draining();
  if (was_given_up_) return false;
  if (wait_status == 0) {
    setback_.reset();
    return false;
  }
  last_pid_ = ended->pid();
  stopper_.stop_remains_of(last_pid_, ended->name());
  setback_ = {ended->describe_failure(wait_status), ended->has_left(), Clock::now()};
  return !ended->was_stopped();
}

void WorkerSlot::note_failure(Failure failure) { setback_ = {std::move(failure), false, Clock::now()}; }

bool WorkerSlot::plan_restart() {
  if (!setback_ || restarts_ == job_.max_restarts) return false;
  if (Clock::now() - started_at_ >= kRunThatResetsPause) next_pause_ = Duration(0);
  const Duration pause = next_pause_;
  next_pause_ = std::clamp(2 * pause, kFirstRestartPause, kLongestRestartPause);
  restart_at_ = Clock::now() + std::chrono::ceil<Clock::duration>(pause);
  output_.say(concat(setback_->failure.text, "; restarting it", has_limit(pause) ? concat(" in ", pause) : "",
                     " (restart ", ++restarts_, " of ", job_.max_restarts, ')'));
  return true;
}

void WorkerSlot::give_up(const std::string& reason) {
  if (std::exchange(was_given_up_, true)) return;
  const std::string name = worker_ ? worker_->name() : title();
  output_.say(concat(worker_ ? "stopping " : "not restarting ", name, ": ", reason));
  if (!setback_) note_failure({1, concat(name, " could not join: ", reason)});
  stop(SIGTERM);
}

void WorkerSlot::stop(int signal) {
  restart_at_ = kNever;
  if (worker_) worker_->stop(signal);
}

}  // namespace rollcall::detail
