#include "cli/run/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "cli/common/process_setup.h"
#include "cli/common/token_server.h"
#include "cli/run/attempt.h"
#include "cli/run/cluster.h"
#include "cli/run/processes.h"

namespace rollcall::detail {
namespace {

// The main loop of `rollcall run`. It starts and stops attempts as the cluster's events, signals and the
// exits of workers require.
class Supervisor {
 public:
  Supervisor(const Job& job, int signals) : job_(job), signals_(signals), cluster_(job) {}

  int run() {
    for (TimePoint wake_at = advance(); !is_over_ || attempt_; wake_at = advance()) {
      const auto ready = wait_for({child_exits_.get(), signals_, cluster_.fd()}, wake_at);
      if (ready[0]) reap();
      if (ready[1]) read_signal();
      for (const ClusterEvent& event : cluster_.take_events()) handle(event);
    }
    // The workers may have written much since the failure, so its cause is repeated as the last line.
    if (failure_ && !was_aborted_) output_.say(concat("the job failed; first, ", failure_->text));
    // Wait until all output is written, however slow its reader, unless a signal comes.
    const int written = output_.finish();
    while (!was_signalled_ && !wait_for({written, signals_, -1}, kNever)[0]) read_signal();
    return failure_ ? failure_->status : 0;
  }

 private:
  static std::array<bool, 3> wait_for(const std::array<int, 3>& fds, TimePoint deadline) {
    std::array<pollfd, 3> entries{{{fds[0], POLLIN, 0}, {fds[1], POLLIN, 0}, {fds[2], POLLIN, 0}}};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    ::poll(entries.data(), entries.size(),
           deadline == kNever ? -1 : static_cast<int>(std::clamp<long>(left, 0, 60'000)));
    return {entries[0].revents != 0, entries[1].revents != 0, entries[2].revents != 0};
  }

  static Fd watch_children() {
    const sigset_t set = block_signals({SIGCHLD});
    return checked_fd(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "cannot create a signalfd");
  }

  void reap() {
    // The child that exited first must be reaped first, to get the blame. Pending SIGCHLDs merge into one
    // that names it, whereas waitpid(-1) returns children in the order in which they were started.
    signalfd_siginfo earliest{};
    if (::read(child_exits_.get(), &earliest, sizeof earliest) <= 0) return;
    for (const pid_t which : {static_cast<pid_t>(earliest.ssi_pid), -1}) {
      int status = 0;
      for (pid_t pid = 0; (pid = ::waitpid(which, &status, WNOHANG)) > 0;) {
        if (attempt_) attempt_->note_exit(pid, status);
      }
    }
  }

  void read_signal() {
    char number = 0;
    if (::read(signals_, &number, 1) <= 0) {
      signals_ = -1;  // The watchdog has died, which only SIGKILL can do to it.
      number = SIGKILL;
    }
    if (number == SIGUSR1 || number == SIGUSR2 || number == SIGTSTP || number == SIGCONT) {
      if (attempt_) attempt_->signal(number);
      return;
    }
    const std::string who =
        job_.nodes > 1 ? concat("node ", job_.node_rank, " (host ", host_name(), ") ") : "";
    const Failure failure{128 + number, concat(who, "got ", signal_name(number))};
    // A second signal kills the workers without waiting for the grace period.
    const int to_send = std::exchange(was_signalled_, true) ? SIGKILL : number;
    if (!is_over_) cluster_.abort(failure);
    abort(failure, to_send);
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
    try {
      token_server_.emplace(master, job_.token);
    } catch (const SystemError& error) {
      log_info("cannot offer the job's token to `rollcall status`: ", error.what());
    }
    const char* const quotes = master.starts_with('[') ? "'" : "";
    output_.say(concat("to look into this job: rollcall status --master ", quotes, master, quotes));
  }

  void start_attempt() {
    try {
      attempt_.emplace(job_, cluster_.layout(), restarts_, output_).start();
    } catch (const SystemError& error) {
      const int status = error.number() == ENOENT ? 127 : 126;  // As in a shell.
      const Failure failure{status,
                            concat(job_.nodes > 1 ? concat("host ", host_name(), ' ') : "", error.what())};
      cluster_.abort(failure);
      attempt_->stop(SIGTERM);
      if (attempt_->is_over()) attempt_.reset();
      abort(failure, SIGTERM);
    }
  }

  TimePoint advance() {
    if (!attempt_) return kNever;
    if (const auto failure = attempt_->take_first_failure()) cluster_.report_failure(restarts_, *failure);
    if (!attempt_->is_over()) return attempt_->advance();
    attempt_.reset();
    kill_descendants();
    cluster_.report_workers_gone(restarts_);
    return kNever;
  }

  const Job& job_;
  int signals_;
  Fd child_exits_ = watch_children();
  OutputRelay output_;
  Cluster cluster_;
  std::optional<TokenServer> token_server_;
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
