#include "cli/run/supervisor_inputs.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "cli/common/process_setup.h"
#include "cli/run/processes.h"
#include "cli/run/watchdog.h"
#include "net/socket.h"

namespace rollcall::detail {
namespace {

Fd watch_children() {
  const sigset_t set = block_signals({SIGCHLD});
  return checked_fd(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "cannot create a signalfd");
}

}  // namespace

SupervisorInputs::SupervisorInputs(int signals) : signals_(signals), child_exits_(watch_children()) {}

SupervisorInputs::Batch SupervisorInputs::wait(const std::vector<int>& others, TimePoint deadline) {
  std::vector<pollfd> entries{{child_exits_.get(), POLLIN, 0}, {signals_, POLLIN, 0}};
  for (const int fd : others) entries.push_back({fd, POLLIN, 0});
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  ::poll(entries.data(), entries.size(),
         deadline == kNever ? -1 : static_cast<int>(std::clamp<long>(left, 0, 60'000)));
  Batch batch;
  if (entries[0].revents != 0) batch.exits = reap();
  if (entries[1].revents != 0) read_signal(batch);
  return batch;
}

int SupervisorInputs::wait_unless_stopped(int fd) {
  while (!wait_until_ready(fd, POLLIN, Clock::now())) {
    const int number = wait({fd}, kNever).signal;
    if (number != 0 && !is_only_passed_on(number)) return number;
  }
  return 0;
}

std::vector<SupervisorInputs::Exit> SupervisorInputs::reap() const {
  // The child that exited first must be reaped first, to get the blame. Pending SIGCHLDs merge into one that
  // names it, whereas waitpid(-1) returns children in the order in which they were started.
  std::vector<Exit> exits;
  signalfd_siginfo earliest{};
  if (::read(child_exits_.get(), &earliest, sizeof earliest) <= 0) return exits;
  for (const pid_t which : {static_cast<pid_t>(earliest.ssi_pid), -1}) {
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(which, &status, WNOHANG)) > 0;) exits.push_back({pid, status});
  }
  return exits;
}

void SupervisorInputs::read_signal(Batch& batch) {
  if (unsigned char byte = 0; ::read(signals_, &byte, 1) > 0) {
    batch.signal = byte & ~kForcingBit;
    if ((byte & kForcingBit) != 0) batch.reason_to_kill = "at the second Ctrl-C";
    return;
  }
  signals_ = -1;  // The watchdog has died, which only SIGKILL can do to it.
  batch.signal = SIGKILL;
  batch.reason_to_kill = "as this command was killed";
}

bool is_only_passed_on(int signal) {
  return signal == SIGUSR1 || signal == SIGUSR2 || signal == SIGTSTP || signal == SIGCONT;
}

Failure failure_by_signal(const Job& job, int signal) {
  const std::string who = job.nodes > 1 ? concat("node ", job.node_rank, " (host ", host_name(), ") ") : "";
  return {128 + signal, concat(who, "got ", signal_name(signal))};
}

Failure failure_to_start(const Job& job, const SystemError& error) {
  const int status = error.number() == ENOENT ? 127 : 126;  // As in a shell.
  return {status, concat(job.nodes > 1 ? concat("host ", host_name(), ' ') : "", error.what())};
}

}  // namespace rollcall::detail
