#pragma once

#include <memory>
#include <optional>

#include "cli/run/elastic_news.h"
#include "cli/run/elastic_worker.h"

namespace rollcall::detail {

/// One of the -n places of an elastic `rollcall run`, and the processes that fill it in turn. It is running,
/// pausing before a restart, or retired. For the supervisor's thread.
class WorkerSlot {
 public:
  WorkerSlot(const Job& job, Placement placement, int local_rank, OutputRelay& output, Stopper& stopper)
      : job_(job),
        placement_(std::move(placement)),
        local_rank_(local_rank),
        output_(output),
        stopper_(stopper) {}

  /// Starts a process. Throws SystemError, after which the slot is retired.
  void start();

  /// Null unless it is running.
  ElasticWorker* worker() const { return worker_.get(); }

  /// kNever unless it is pausing.
  TimePoint restart_at() const { return restart_at_; }

  /// Whether what its last process had started is still there. That could hold on to a port or a device, or
  /// be the real worker under a script, so a restart waits for it.
  bool has_remains() const { return stopper_.is_stopping(last_pid_); }

  bool is_retired() const { return !worker_ && restart_at_ == kNever; }

  /// Takes note that its process has been reaped, and retires. Returns whether that was a new failure.
  bool note_exit(int wait_status);
  void note_failure(Failure failure);

  /// Goes from retired to pausing, and says so. False if it has used up its restarts.
  bool plan_restart();

  /// Gives up the planned restart, or stops the process that has not got into the job. The failure stands.
  void give_up(const std::string& reason);

  /// Stops its process, if it has one, and plans no other.
  void stop(int signal);

  /// Whether its process came after the job had started, and has not got in so far.
  bool has_latecomer() const { return worker_ && is_late() && !worker_->has_joined(); }

  /// Whether its latest process has seen draining begin.
  bool has_seen_draining() const { return worker_ ? worker_->has_seen_draining() : had_seen_draining_; }

  struct Setback {
    Failure failure;

    /// Whether the process had left the job in good order, perhaps with an error over another's loss.
    bool had_left = false;
    TimePoint at{};
  };

  /// Its latest failure, until a later process has exited with 0.
  const std::optional<Setback>& setback() const { return setback_; }

 private:
  bool is_late() const { return placement_.is_late || restarts_ > 0; }
  std::string title() const;
  Variables variables() const;

  const Job& job_;
  const Placement placement_;
  const int local_rank_;
  OutputRelay& output_;
  Stopper& stopper_;
  std::unique_ptr<ElasticWorker> worker_;
  pid_t last_pid_ = -1;
  TimePoint started_at_{};
  TimePoint restart_at_ = kNever;
  int restarts_ = 0;
  Duration next_pause_{0};
  bool was_given_up_ = false;
  bool had_seen_draining_ = false;
  std::optional<Setback> setback_;
};

}  // namespace rollcall::detail
