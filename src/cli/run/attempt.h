#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "base/clock.h"
#include "cli/run/job.h"
#include "cli/run/output_relay.h"
#include "cli/run/report_socket.h"
#include "cli/run/stopper.h"

namespace rollcall::detail {

/// This node's workers, from one start until all have exited. Each restart is a new attempt. For the
/// supervisor's thread.
class Attempt {
 public:
  Attempt(const Job& job, NodeLayout layout, int number, OutputRelay& output, Stopper& stopper);

  /// Starts the workers. After a SystemError, some may be running.
  void start();

  /// Takes note of a child that has been reaped, which need not be a worker.
  void note_exit(pid_t pid, int wait_status);

  /// See pass_on().
  void signal(int number) const;

  /// Has the stopper end the workers, with this signal first. From here on, no exit counts as a failure.
  void stop(int number);

  /// When take_first_failure() has its answer at the latest, or kNever.
  TimePoint decision_time() const { return decide_at_; }

  /// The failure that caused the others, as soon as it is known. It is returned only once.
  std::optional<Failure> take_first_failure();

  /// Whether every worker has ended and any failure has been taken.
  bool is_over() const;

 private:
  struct Worker {
    int rank;
    pid_t pid;
    std::optional<int> wait_status{};
  };

  std::string name_of(const Worker& worker) const;
  const Worker* local_worker(int rank) const;
  std::optional<int> read_lost_rank();

  const Job& job_;
  const NodeLayout layout_;
  const int number_;
  OutputRelay& output_;
  Stopper& stopper_;
  std::optional<ReportSocket> reports_;
  std::vector<Worker> workers_;
  int running_ = 0;
  bool stopping_ = false;

  std::optional<Worker> first_to_exit_;  // The first worker that exited with a failure.
  std::optional<int> lost_before_;       // The rank that workers had reported lost by then.
  TimePoint decide_at_ = kNever;         // When to stop waiting for that rank to exit, or kNever.
};

}  // namespace rollcall::detail
