#pragma once

#include <sys/types.h>

#include <vector>

#include "base/clock.h"
#include "base/system.h"
#include "cli/run/job.h"

namespace rollcall::detail {

/// What wakes a supervisor: the exits of its children, and the signals that its watchdog passes on. Make it
/// before the first child. For one thread.
class SupervisorInputs {
 public:
  struct Exit {
    pid_t pid;
    int wait_status;
  };

  struct Batch {
    /// These children have been reaped. The one that exited first comes first.
    std::vector<Exit> exits;

    /// 0 for none. SIGKILL means that the watchdog has died.
    int signal = 0;

    /// Why the workers are to be killed without their grace, as it follows their names. Null if they are not.
    const char* reason_to_kill = nullptr;
  };

  explicit SupervisorInputs(int signals);

  /// Sleeps until there is an input, one of `others` is readable, or the deadline has come.
  Batch wait(const std::vector<int>& others, TimePoint deadline);

  /// Sleeps until `fd` is readable, and returns 0, or until a signal comes that ends the job, and returns it.
  int wait_unless_stopped(int fd);

 private:
  std::vector<Exit> reap() const;
  void read_signal(Batch& batch);

  int signals_;
  const Fd child_exits_;
};

/// Whether a signal is only passed on to the workers. Any other stops them.
bool is_only_passed_on(int signal);

/// "node 1 (host b) got SIGTERM", with the status that a shell would report.
Failure failure_by_signal(const Job& job, int signal);

/// The failure of a program that could not be started.
Failure failure_to_start(const Job& job, const SystemError& error);

}  // namespace rollcall::detail
