#include "cli/run/elastic_supervisor.h"

#include <algorithm>
#include <csignal>
#include <tuple>

#include "base/text.h"
#include "cli/common/process_setup.h"
#include "cli/run/elastic_cluster.h"
#include "cli/run/pass_on.h"
#include "cli/run/status_offer.h"
#include "cli/run/supervisor_inputs.h"
#include "cli/run/worker_slot.h"

namespace rollcall::detail {
namespace {

// The main loop of an elastic `rollcall run`. It decides on restarts from what it knows already, so none
// waits for the store.
class ElasticSupervisor {
 public:
  ElasticSupervisor(const Job& job, int signals) : job_(job), inputs_(signals) {}

  int run() {
    for (TimePoint wake_at = kNever; !is_finished() || !stopper_.is_done(); cluster_.publish(node_state())) {
      const SupervisorInputs::Batch batch = inputs_.wait(descriptors(), wake_at);
      // The reports are read last, so that they are at least as recent as the news and the exits.
      news_ = cluster_.take_news();
      for (const WorkerSlot& slot : slots_) {
        if (slot.worker() != nullptr) joins_ += slot.worker()->update(news_.view.get());
      }
      if (batch.signal != 0) take_signal(batch.signal);
      if (batch.reason_to_kill != nullptr) stopper_.kill_all(batch.reason_to_kill);
      if (news_.abort) take_abort(*news_.abort);
      for (const SupervisorInputs::Exit& exit : batch.exits) take_exit(exit);
      if (news_.placement && slots_.empty() && !stop_reason_) start_workers(*news_.placement);
      wake_at = advance();
    }
    std::optional<Failure> failure = stop_reason_ ? stop_reason_ : news_.verdict;
    if (!failure) failure = first_failure();
    // The workers may have written much since the failure, so its cause is repeated as the last line.
    if (failure && !interruption_ && !slots_.empty()) {
      output_.say(
          concat(job_.adds_workers ? "the added workers" : "the job", " failed; first, ", failure->text));
    }
    // Wait until all output is written, however slow its reader, unless a signal comes.
    if (!interruption_) inputs_.wait_unless_stopped(output_.finish());
    return failure ? failure->status : 0;
  }

 private:
  bool has_no_workers() const { return std::ranges::all_of(slots_, &WorkerSlot::is_retired); }
  bool is_finished() const {
    return has_no_workers() && (stop_reason_ || (news_.is_over && !slots_.empty()));
  }

  bool is_ending() const {
    return news_.is_ending || news_.abort || std::ranges::any_of(slots_, &WorkerSlot::has_seen_draining);
  }

  std::vector<int> descriptors() const {
    std::vector<int> fds{cluster_.fd()};
    for (const WorkerSlot& slot : slots_) {
      if (slot.worker() != nullptr) fds.push_back(slot.worker()->fd());
    }
    return fds;
  }

  void start_workers(const Placement& placement) {
    if (!job_.adds_workers) {
      status_offer_.emplace(placement.status_master, placement.layout.master_endpoint, placement.credentials,
                            output_);
    }
    if (placement.is_late && !job_.adds_workers) {
      output_.say(concat("taking the place of node ", job_.node_rank, " in a job that has started"));
    }
    announce_defaults(job_, output_);
    slots_.reserve(job_.workers);
    try {
      for (int index = 0; index < job_.workers; ++index)
        slots_.emplace_back(job_, placement, index, output_, stopper_).start();
    } catch (const SystemError& error) {
      // A latecomer's mistake must not end a job that was doing without it.
      aborts_job_ = !placement.is_late;
      stop_workers(failure_to_start(job_, error), SIGTERM);
    }
  }

  void take_signal(int number) {
    // A suspended worker could not use its grace, and the stopper resumes those that are suspended already.
    if ((number == SIGTSTP || number == SIGCONT) && stop_reason_) return;
    if (is_only_passed_on(number)) {
      if (number == SIGTSTP || number == SIGCONT) is_suspended_ = number == SIGTSTP;
      std::map<pid_t, std::string> running;
      for (const WorkerSlot& slot : slots_) {
        if (slot.worker() != nullptr) running.emplace(slot.worker()->pid(), slot.worker()->name());
      }
      return pass_on(number, running, output_);
    }
    if (!interruption_) interruption_ = failure_by_signal(job_, number);
    stop_workers(*interruption_, number);
  }

  void take_abort(const Failure& failure) {
    // The store closes when a job ends well, too. Added workers that are through with it are left to finish.
    const auto is_through = [](const WorkerSlot& slot) {
      return slot.worker() != nullptr ? slot.worker()->has_seen_draining() || slot.worker()->has_left()
                                      : slot.is_retired();
    };
    if (job_.adds_workers && !slots_.empty() && std::ranges::all_of(slots_, is_through)) return;
    stop_workers(failure, SIGTERM);
  }

  void stop_workers(const Failure& reason, int signal, const char* remark = "") {
    if (!stop_reason_) {
      output_.say(concat(reason.text, remark, has_no_workers() ? "" : "; stopping the workers"));
      stop_reason_ = reason;
      was_cut_short_ = slots_.empty() || !has_no_workers();
    }
    for (WorkerSlot& slot : slots_) slot.stop(signal);
    stopper_.stop_orphans(signal);
  }

  void take_exit(const SupervisorInputs::Exit& exit) {
    stopper_.note_exit();
    for (WorkerSlot& slot : slots_) {
      if (slot.worker() == nullptr || slot.worker()->pid() != exit.pid) continue;
      if (slot.note_exit(exit.wait_status)) handle_failure(slot);
      return;
    }
  }

  void handle_failure(WorkerSlot& slot) {
    const Failure failure = slot.setback().value_or(WorkerSlot::Setback()).failure;
    if (is_ending()) return output_.say(concat(failure.text, "; not restarting it, as the job is ending"));
    if (!news_.has_lost_keys && slot.plan_restart()) return;
    const char* const remark =
        news_.has_lost_keys ? ", and cannot be restarted" : ", and has used up its restarts";
    if (job_.keep_going) return output_.say(concat(failure.text, remark, "; going on without it"));
    aborts_job_ = true;
    stop_workers(failure, SIGTERM, remark);
  }

  // Returns when to call it again.
  TimePoint advance() {
    const bool job_is_ending = is_ending();
    const bool is_paused = is_suspended_ && !stop_reason_;  // After Ctrl-Z, nothing is started or killed.
    if (!is_paused) stopper_.advance();
    TimePoint wake_at = kNever;
    for (WorkerSlot& slot : slots_) {
      const bool is_pausing = slot.restart_at() != kNever;
      if (!stop_reason_ && job_is_ending && (is_pausing || slot.has_latecomer())) {
        slot.give_up("the job is ending");
      } else if (!stop_reason_ && news_.is_deserted && slot.has_latecomer() && slot.worker()->is_joining()) {
        slot.give_up("no worker is left in the job, and its founders will not all come back");
      }
      if (is_paused || (slot.worker() == nullptr && slot.has_remains())) continue;
      if (Clock::now() >= slot.restart_at()) restart(slot);
      wake_at = std::min(wake_at, slot.worker() != nullptr ? slot.worker()->advance() : slot.restart_at());
    }
    if (is_finished()) stopper_.stop_leftovers();
    if (!is_paused) wake_at = std::min(wake_at, stopper_.advance());
    // A failed restart may have stopped the slots before it.
    return std::exchange(must_look_again_, false) ? Clock::now() : wake_at;
  }

  void restart(WorkerSlot& slot) {
    try {
      slot.start();
    } catch (const SystemError& error) {
      slot.note_failure(failure_to_start(job_, error));
      handle_failure(slot);
      must_look_again_ = true;
    }
  }

  // A worker that left the job before it failed may only have been reporting another's loss.
  std::optional<Failure> first_failure() const {
    const WorkerSlot::Setback* first = nullptr;
    for (const WorkerSlot& slot : slots_) {
      const std::optional<WorkerSlot::Setback>& setback = slot.setback();
      if (!setback) continue;
      if (first == nullptr ||
          std::tie(setback->had_left, setback->at) < std::tie(first->had_left, first->at)) {
        first = &*setback;
      }
    }
    return first != nullptr ? std::optional(first->failure) : std::nullopt;
  }

  NodeState node_state() const {
    NodeState state{.joins = joins_, .is_stopping = stop_reason_ && !aborts_job_, .aborts_job = aborts_job_};
    bool has_member = false;
    for (const WorkerSlot& slot : slots_) {
      state.is_draining |= slot.has_seen_draining();
      state.is_only_waiting |= slot.has_latecomer() && slot.worker()->is_joining();
      state.has_retired |= slot.is_retired() && !stop_reason_;
      has_member |= slot.worker() != nullptr && slot.worker()->is_in_job();
    }
    state.is_only_waiting &= !has_member;
    // Workers that leave() and exit with 0 when they are asked to stop have done their part.
    state.is_done =
        !slots_.empty() && has_no_workers() && !(was_cut_short_ && (first_failure() || !interruption_));
    if (state.is_done && !aborts_job_) {
      state.failure = first_failure();
    } else {
      state.failure = stop_reason_;
    }
    return state;
  }

  const Job& job_;
  SupervisorInputs inputs_;
  OutputRelay output_;
  Stopper stopper_{job_.grace, output_};
  ElasticCluster cluster_{job_, output_};
  JobNews news_;
  std::optional<StatusOffer> status_offer_;
  std::vector<WorkerSlot> slots_;
  int joins_ = 0;
  bool is_suspended_ = false;
  bool must_look_again_ = false;

  std::optional<Failure> stop_reason_;   // Why all workers are being stopped.
  std::optional<Failure> interruption_;  // The first signal that asked for that.
  bool was_cut_short_ = false;           // Whether any had not retired by then.
  bool aborts_job_ = false;              // Whether the other nodes are to stop theirs too.
};

}  // namespace

int supervise_elastic(const Job& job, int signals) {
  raise_descriptor_limit();
  return ElasticSupervisor(job, signals).run();
}

}  // namespace rollcall::detail
