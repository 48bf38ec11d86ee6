#include "cli/run/watchdog.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <iostream>

#include "cli/common/process_setup.h"
#include "cli/run/processes.h"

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
  bool interrupted = false;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    const int number = ::sigwaitinfo(&forwarded, nullptr);
    if (number <= 0 || number == SIGCHLD) continue;
    const auto byte = static_cast<char>(number);
    ::send(signals.get(), &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    interrupted |= number == SIGINT;
    if (number == SIGTSTP) ::raise(SIGSTOP);
  }
  if (WIFSIGNALED(status)) {
    kill_descendants(inherited_children);
    std::cerr << "rollcall: the workers' supervisor " << describe_exit(status) << ", so they were killed\n";
  }
  if (interrupted && shell_status(status) == 128 + SIGINT) {
    // A shell leaves a loop only if the command died of the signal.
    sigset_t interrupt = block_signals({SIGINT});
    ::raise(SIGINT);
    ::pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
  }
  return shell_status(status);
}

}  // namespace rollcall::detail
