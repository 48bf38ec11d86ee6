#include "cli/run/supervisor.h"

#include <csignal>

#include "base/text.h"
#include "cli/common/process_setup.h"
#include "cli/run/attempt.h"
#include "cli/run/cluster.h"
#include "cli/run/status_offer.h"
#include "cli/run/supervisor_inputs.h"
#include "cli/run/worker_launch.h"

namespace rollcall::detail {
namespace {

// The main loop of `rollcall run`. It starts and stops attempts as the cluster's events, signals and the
// exits of workers require.
class Supervisor {
 public:
  Supervisor(const Job& job, int signals) : job_(job), inputs_(signals), cluster_(job) {}

  int run() {
    for (TimePoint wake_at = advance(); !is_over_ || attempt_; wake_at = advance()) {
      const SupervisorInputs::Batch batch = inputs_.wait({cluster_.fd()}, wake_at);
      for (const SupervisorInputs::Exit& exit : batch.exits) {
        stopper_.note_exit();
        if (attempt_) attempt_->note_exit(exit.pid, exit.wait_status);
      }
      if (batch.signal != 0) take_signal(batch.signal);
      if (batch.reason_to_kill != nullptr) stopper_.kill_all(batch.reason_to_kill);
      for (const ClusterEvent& event : cluster_.take_events()) handle(event);
    }
    // The workers may have written much since the failure, so its cause is repeated as the last line.
    if (failure_ && !was_aborted_) output_.say(concat("the job failed; first, ", failure_->text));
    // Wait until all output is written, however slow its reader, unless a signal comes.
    const int written = output_.finish();
    if (!was_signalled_) inputs_.wait_unless_stopped(written);
    return failure_ ? failure_->status : 0;
  }

 private:
  void take_signal(int number) {
    // A suspended worker could not use its grace, and the stopper resumes those that are suspended already.
    if ((number == SIGTSTP || number == SIGCONT) && !stopper_.is_done()) return;
    if (is_only_passed_on(number)) {
      if (attempt_) attempt_->signal(number);
      return;
    }
    const Failure failure = failure_by_signal(job_, number);
    was_signalled_ = true;
    if (!is_over_) cluster_.abort(failure);
    abort(failure, number);
  }

  void abort(const Failure& failure, int signal_for_workers) {
    if (!is_over_) {
      output_.say(concat(failure.text, attempt_ ? "; stopping the workers" : ""));
      failure_ = failure;
      is_over_ = was_aborted_ = true;
    }
    if (attempt_) attempt_->stop(signal_for_workers);
  }

  void handle(const ClusterEvent& event) {
    if (is_over_) return;
    switch (event.kind) {
      case ClusterEvent::Kind::started:
        offer_status();
        announce_defaults(job_, output_);
        return start_attempt();
      case ClusterEvent::Kind::failed:
        if (!failure_) failure_ = event.failure;
        if (job_.keep_going && job_.nodes > 1) output_.say(concat("going on, though ", event.failure.text));
        if (job_.keep_going || !attempt_) return;
        output_.say(concat(failure_->text, "; stopping the other workers"));
        return attempt_->stop(SIGTERM);
      case ClusterEvent::Kind::ended:
        is_over_ = !failure_ || restarts_ == job_.max_restarts;
        if (is_over_) return;
        output_.say(concat("restart ", ++restarts_, " of ", job_.max_restarts, ", because ", failure_->text));
        failure_.reset();
        return start_attempt();
      case ClusterEvent::Kind::aborted:
        return abort(event.failure, SIGTERM);
    }
  }

  void offer_status() {
    if (job_.workers_meet_elsewhere)
      return output_.say("to look into this job, with the same ROLLCALL_MASTER: rollcall status");
    const std::string master = cluster_.layout().master_endpoint;
    status_offer_.emplace(master, master, job_.credentials, output_);
  }

  void start_attempt() {
    try {
      attempt_.emplace(job_, cluster_.layout(), restarts_, output_, stopper_).start();
    } catch (const SystemError& error) {
      const Failure failure = failure_to_start(job_, error);
      cluster_.abort(failure);
      if (attempt_->is_over()) attempt_.reset();
      abort(failure, SIGTERM);
    }
  }

  TimePoint advance() {
    if (!attempt_) return kNever;
    if (const auto failure = attempt_->take_first_failure()) cluster_.report_failure(restarts_, *failure);
    if (!attempt_->is_over()) return std::min(attempt_->decision_time(), stopper_.advance());
    stopper_.stop_leftovers();
    const TimePoint next_look = stopper_.advance();
    if (!stopper_.is_done()) return next_look;
    attempt_.reset();
    cluster_.report_workers_gone(restarts_);
    return kNever;
  }

  const Job& job_;
  SupervisorInputs inputs_;
  OutputRelay output_;
  Stopper stopper_{job_.grace, output_};
  Cluster cluster_;
  std::optional<StatusOffer> status_offer_;
  std::optional<Attempt> attempt_;
  std::optional<Failure> failure_;
  int restarts_ = 0;
  bool is_over_ = false;  // No attempt follows the current one.
  bool was_aborted_ = false;
  bool was_signalled_ = false;
};

}  // namespace

int supervise(const Job& job, int signals) {
  raise_descriptor_limit();
  return Supervisor(job, signals).run();
}

}  // namespace rollcall::detail
