#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "base/clock.h"
#include "cli/run/cluster.h"
#include "cli/run/output_relay.h"

namespace rollcall::detail {

/// This node's workers, from one start until all have ended. Used by the supervisor's thread alone.
class Attempt {
 public:
  Attempt(const Job& job, Layout layout, int number, OutputRelay& output);

  /// Starts the workers. After a SystemError, some may be running.
  void start();

  /// Takes note of a child that has been reaped, which need not be a worker.
  void note_ending(pid_t pid, int wait_status);

  /// Sends a signal to every running worker and whatever it has started.
  void signal(int number) const;

  /// Signals the workers to stop, and kills them once the grace has passed. How they end is then no failure.
  void stop(int number);

  /// Does what is due, and returns when to call it again.
  TimePoint advance();

  /// The failure that set the others off, once that is clear. It is returned once.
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
  const Layout layout_;
  const int number_;
  OutputRelay& output_;
  const std::string report_name_;
  Fd reports_;
  std::vector<Worker> workers_;
  int running_ = 0;
  bool stopping_ = false;
  bool was_killed_ = false;
  TimePoint kill_at_ = kNever;

  std::optional<Worker> first_to_exit_;  // Of those that failed.
  std::optional<int> lost_before_;       // The rank that the workers had lost by then.
  TimePoint decide_at_ = kNever;         // kNever unless a failure waits to be taken.
};

}  // namespace rollcall::detail
