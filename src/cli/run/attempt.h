#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "base/clock.h"
#include "cli/run/job.h"
#include "cli/run/output_relay.h"
#include "cli/run/report_socket.h"

namespace rollcall::detail {

/// This node's workers, from one start until all have exited. Each restart is a new attempt. For the
/// supervisor's thread.
class Attempt {
 public:
  Attempt(const Job& job, NodeLayout layout, int number, OutputRelay& output);

  /// Starts the workers. After a SystemError, some may be running.
  void start();

  /// Takes note of a child that has been reaped, which need not be a worker.
  void note_exit(pid_t pid, int wait_status);

  /// Sends a signal to every running worker and whatever it has started.
  void signal(int number) const;

  /// Sends the workers this signal, and SIGKILL once the grace period has passed. From here on, no exit
  /// counts as a failure.
  void stop(int number);

  /// Kills the workers if their grace period has passed. Returns the time at which to call it again.
  TimePoint advance();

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
  std::optional<ReportSocket> reports_;
  std::vector<Worker> workers_;
  int running_ = 0;
  bool stopping_ = false;
  bool was_killed_ = false;
  TimePoint kill_at_ = kNever;

  std::optional<Worker> first_to_exit_;  // The first worker that exited with a failure.
  std::optional<int> lost_before_;       // The rank that workers had reported lost by then.
  TimePoint decide_at_ = kNever;         // When to stop waiting for that rank to exit, or kNever.
};

}  // namespace rollcall::detail
