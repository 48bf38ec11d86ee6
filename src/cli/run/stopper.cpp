#include "cli/run/stopper.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/text.h"
#include "cli/common/timings.h"
#include "cli/run/processes.h"

namespace rollcall::detail {
namespace {

bool is_own_child(pid_t pid) {
  siginfo_t state{};
  return ::waitid(P_PID, pid, &state, WEXITED | WNOHANG | WNOWAIT) == 0;
}

std::string describe_process(const ProcessEntry& process) {
  return concat("pid ", process.pid, " (", process.name, ')');
}

// The worker's name while its own process is there, and otherwise the first that remains.
std::string describe_family(pid_t leader, const std::string& name, const std::vector<ProcessEntry>& family) {
  if (!name.empty() && std::ranges::count(family, leader, &ProcessEntry::pid) != 0) return name;
  return concat(describe_process(family.front()),
                family.size() > 1 ? concat(" and ", family.size() - 1, " more") : "", ", started by ",
                name.empty() ? "a worker" : name);
}

// A suspended process would not act on the signal to stop. A running one gets no SIGCONT, which discards a
// pending SIGSTOP: a tracer that is attaching, such as LeakSanitizer's, would wait for that SIGSTOP forever.
void resume_suspended(const std::vector<ProcessEntry>& family) {
  for (const ProcessEntry& process : family) {
    if (process.state == 'T') ::kill(process.pid, SIGCONT);
  }
}

}  // namespace

void Stopper::Stop::end_grace(const std::string& why) {
  if (was_killed || !reason.empty()) return;
  signal = 0;
  kill_at = {};
  reason = why;
}

void Stopper::stop(pid_t child, const std::string& name, int signal) {
  stops_.try_emplace(child, Stop{name, signal});
  next_look_ = {};
}

void Stopper::stop_remains_of(pid_t child, const std::string& name) {
  if (is_stopping(child) || ::kill(-child, 0) != 0) return;
  output_.say(concat("stopping what ", name, " has left running"));
  stop(child, name, SIGTERM);
}

void Stopper::kill(pid_t child, const std::string& name, const std::string& reason) {
  stop(child, name, SIGKILL);
  stops_.at(child).end_grace(reason);
}

void Stopper::stop_orphans(int signal) {
  // Whoever stops a job may have stopped the reader of its output too, and a worker that is saving must not
  // die of that.
  output_.outlive_reader();
  if (!orphans_) orphans_ = {.stop = {"", signal, deadline_after(grace_)}};
  next_look_ = {};
}

void Stopper::stop_leftovers() {
  if (orphans_) return;
  const TimePoint from = deadline_after(kTimeForHelpersToExit);
  orphans_ = {{"", SIGTERM, deadline_after(grace_, from)}, from, true};
  next_look_ = {};
}

void Stopper::kill_all(const std::string& reason) {
  for (auto& [leader, stop] : stops_) stop.end_grace(reason);
  if (!orphans_) orphans_ = Orphans{};
  orphans_->stop.end_grace(reason);
  orphans_->from = next_look_ = {};
  orphans_->are_unexpected = false;
}

TimePoint Stopper::advance() {
  if (is_done()) return kNever;
  if (Clock::now() < next_look_) return next_look_;
  const ProcessTable table;
  // The end of a process that is no child, or of a debugger's hold, sends no signal.
  next_look_ = deadline_after(kStopLookInterval);
  if (orphans_) adopt_orphans(table, *orphans_);
  for (auto next = stops_.begin(); next != stops_.end();)
    next = advance(next->first, next->second, table) ? std::next(next) : stops_.erase(next);
  return is_done() ? kNever : next_look_;
}

void Stopper::adopt_orphans(const ProcessTable& table, Orphans& orphans) {
  bool has_children = false;
  for (const ProcessEntry& child : table.children_of(::getpid())) {
    if (out_of_reach_.contains(child.pid)) continue;
    has_children = true;
    if (is_stopping(child.pid) || is_stopping(child.group) || child.state == 'Z') continue;
    if (Clock::now() < orphans.from) {
      next_look_ = std::min(next_look_, orphans.from);
      continue;
    }
    if (orphans.are_unexpected)
      output_.say(concat("stopping ", describe_process(child), ", which a worker has left running"));
    stops_.emplace(child.group != ::getpgrp() ? child.group : child.pid, orphans.stop);
  }
  if (!has_children) orphans_.reset();
}

// Returns whether any of the family is left.
bool Stopper::advance(pid_t leader, Stop& stop, const ProcessTable& table) {
  std::vector<ProcessEntry> family = table.family_of(leader);
  if (family.empty() && is_own_child(leader))
    family.push_back({.pid = leader, .group = leader});  // /proc may hide it.
  std::erase_if(family, [this](const ProcessEntry& process) { return out_of_reach_.contains(process.pid); });
  if (family.empty()) return false;

  if (stop.signal != 0 && !is_held(family, stop, table, false)) {
    if (stop.kill_at == kNever || stop.was_held) stop.kill_at = deadline_after(grace_);
    signal_family(leader, family, stop);
  }
  const TimePoint now = Clock::now();
  if (stop.signal == 0 && now >= stop.kill_at && !is_held(family, stop, table, true)) {
    kill_family(leader, family, stop);
  } else {
    resume_suspended(family);
  }
  if (stop.kill_at > now) next_look_ = std::min(next_look_, stop.kill_at);
  return true;
}

// A wrapper such as `timeout` or `setsid` starts a group of its own. That group gets a Stop of its own too,
// so that it is not signalled again as an orphan.
void Stopper::signal_family(pid_t leader, const std::vector<ProcessEntry>& family, Stop& stop) {
  const int signal = std::exchange(stop.signal, 0);
  signal_group(leader, signal);
  if (family.front().state == 0) signal_group(leader, SIGCONT);  // It may be suspended unseen.
  for (const ProcessEntry& process : family) {
    if (process.group != ::getpgrp() && stops_.try_emplace(process.group, Stop{"", 0, stop.kill_at}).second)
      signal_group(process.group, signal);
  }
}

// A process that a debugger has stopped gets no signal. One that is running gets no SIGKILL either, unless
// the tracer is part of the job or traces this command too, as strace may: then nobody is at hand to let it
// go.
bool Stopper::is_held(const std::vector<ProcessEntry>& family, Stop& stop, const ProcessTable& table,
                      bool to_kill) {
  for (const ProcessEntry& process : family) {
    if (process.state == 'Z' || (process.state != 't' && !to_kill)) continue;
    const pid_t tracer = process.read_debugger();
    if (tracer == 0) continue;
    if (process.state != 't' && (table.contains(tracer) || tracer == ProcessEntry{::getpid()}.read_tracer()))
      continue;
    if (!std::exchange(stop.was_held, true)) {
      output_.say(concat(
          "leaving ", stop.name.empty() ? describe_process(process) : stop.name,
          " alone until its debugger (pid ", tracer,
          ") lets go; to debug a worker without losing it, start the job with ROLLCALL_PEER_TIMEOUT=0"));
    }
    return true;
  }
  return false;
}

void Stopper::kill_family(pid_t leader, const std::vector<ProcessEntry>& family, Stop& stop) {
  const std::string who = describe_family(leader, stop.name, family);
  if (std::exchange(stop.was_killed, true)) {
    output_.say(describe_unkillable(who));
  } else {
    output_.say(concat(
        "killing ", who, ", ",
        stop.reason.empty() ? concat("still running ", grace_, " after being asked to stop") : stop.reason));
  }
  signal_group(leader, SIGKILL);
  for (const ProcessEntry& process : family) {
    if (::kill(process.pid, SIGKILL) == 0 || errno != EPERM) continue;
    output_.say(concat("cannot kill ", describe_process(process), ", which belongs to another user"));
    out_of_reach_.insert(process.pid);
  }
  stop.kill_at = deadline_after(kUnkillableReportInterval);
}

}  // namespace rollcall::detail
