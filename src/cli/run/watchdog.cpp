#include "cli/run/watchdog.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <iostream>

#include "base/clock.h"
#include "cli/common/process_setup.h"
#include "cli/common/timings.h"
#include "cli/run/processes.h"
#include "cli/run/supervisor_inputs.h"

namespace rollcall::detail {
namespace {

// Opens /dev/null on each of 0, 1 and 2 that is closed. A pipe or socket could otherwise get that number, and
// be used as a standard stream.
void fill_standard_descriptors() {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) < 0)
      throw SystemError("cannot open /dev/null");
  }
}

sigset_t block_forwarded_signals() {
  const bool under_nohup = std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
  return block_signals({SIGCHLD, SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT,
                        under_nohup ? SIGTERM : SIGHUP});
}

// Tells a second Ctrl-C from a stop that arrives twice, as when a scheduler and a wrapper both deliver it.
class RepeatedStops {
 public:
  bool forces(const siginfo_t& signal) {
    const int number = signal.si_signo;
    if (is_only_passed_on(number)) return false;
    const bool is_typed = signal.si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
    if (number == SIGINT) first_interrupt_ = std::min(first_interrupt_, Clock::now());
    // ssh, srun and docker pass a Ctrl-C on as an ordinary signal.
    const bool is_relayed =
        number == SIGINT && Clock::now() - first_interrupt_ >= kShortestGapBetweenInterrupts;
    return std::exchange(is_stopping_, true) && (is_typed || is_relayed);
  }

  bool was_interrupted() const { return first_interrupt_ != kNever; }

 private:
  bool is_stopping_ = false;
  TimePoint first_interrupt_ = kNever;
};

[[noreturn]] void run_child(const std::function<int(int)>& body, int signals) {
  ::setsid();  // Signals to the parent's process group must not reach the child directly.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::signal(SIGPIPE, SIG_IGN);
  int status = 1;
  try {
    status = body(signals);
  } catch (const std::exception& error) {
    std::cerr << "rollcall: " << error.what() << '\n';
  }
  kill_descendants();
  std::exit(status);
}

}  // namespace

int run_with_watchdog(const std::function<int(int signals)>& body) {
  fill_standard_descriptors();
  const sigset_t forwarded = block_forwarded_signals();
  const std::set<pid_t> inherited_children = list_children();  // Left by a shell that exec'd this command.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw SystemError("cannot make a socket pair");
  }
  const pid_t child = ::fork();
  if (child < 0) throw SystemError("cannot start a process");
  ::close(ends[child == 0 ? 0 : 1]);
  if (child == 0) run_child(body, ends[1]);

  const Fd signals(ends[0]);
  int status = 0;
  RepeatedStops stops;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    const int number = ::sigwaitinfo(&forwarded, &signal);
    if (number <= 0 || number == SIGCHLD) continue;
    const auto byte = static_cast<char>(number | (stops.forces(signal) ? kForcingBit : 0));
    ::send(signals.get(), &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (number == SIGTSTP) ::raise(SIGSTOP);
  }
  if (WIFSIGNALED(status)) {
    kill_descendants(inherited_children);
    std::cerr << "rollcall: the workers' supervisor " << describe_exit(status) << ", so they were killed\n";
  }
  if (stops.was_interrupted() && shell_status(status) == 128 + SIGINT) {
    // A shell leaves a loop only if the command died of the signal.
    sigset_t interrupt = block_signals({SIGINT});
    ::raise(SIGINT);
    ::pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
  }
  return shell_status(status);
}

}  // namespace rollcall::detail
