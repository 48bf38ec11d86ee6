#include "cli/run/process_table.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <optional>

#include "base/text.h"
#include "rendezvous/report.h"

namespace rollcall::detail {
namespace {

// Empty if the process has gone.
std::string read_proc_file(const std::filesystem::path& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

template <class Number>
Number leading_number(std::string_view text) {
  Number number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// "pid (name) state parent group ...", where the name may hold anything.
std::optional<ProcessEntry> parse_stat(std::string_view stat) {
  constexpr std::size_t kCaughtSignals = 32;  // Counted from the end of the name.
  const std::size_t name_start = stat.find('(');
  const std::size_t name_end = stat.rfind(')');
  if (name_end == std::string_view::npos) return std::nullopt;
  const auto fields = split(stat.substr(name_end), ' ');
  if (fields.size() <= kCaughtSignals) return std::nullopt;
  return ProcessEntry{.pid = leading_number<pid_t>(stat),
                      .parent = leading_number<pid_t>(fields[2]),
                      .group = leading_number<pid_t>(fields[3]),
                      .state = fields[1][0],
                      .name = std::string(stat.substr(name_start + 1, name_end - name_start - 1)),
                      .caught_signals = leading_number<std::uint64_t>(fields[kCaughtSignals])};
}

// A process may go while its folder is being read.
template <class Visit>
void for_each_in(const std::string& folder, Visit visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder, error), end; !error && next != end;
       next.increment(error))
    visit(next->path());
}

std::optional<ProcessEntry> read_process(const std::filesystem::path& folder) {
  std::optional<ProcessEntry> process = parse_stat(read_proc_file(folder / "stat"));
  if (!process || process->state != 'Z') return process;
  // A process whose main thread has ended shows as a zombie while its other threads run.
  for_each_in(folder / "task", [&](const std::filesystem::path& task) {
    const std::optional<ProcessEntry> thread = parse_stat(read_proc_file(task / "stat"));
    if (thread && thread->state != 'Z') process->state = thread->state;
  });
  return process;
}

}  // namespace

pid_t ProcessEntry::read_tracer() const {
  constexpr std::string_view kLabel = "\nTracerPid:\t";
  const std::string status = read_proc_file(concat("/proc/", pid, "/status"));
  const std::size_t at = status.find(kLabel);
  return at == std::string::npos ? 0
                                 : leading_number<pid_t>(std::string_view(status).substr(at + kLabel.size()));
}

pid_t ProcessEntry::read_debugger() const {
  const pid_t tracer = read_tracer();
  if (tracer == 0) return 0;
  const std::optional<ProcessEntry> entry = read_process(concat("/proc/", tracer));
  std::error_code error;
  const bool is_own_fork =
      entry && entry->parent == pid &&
      std::filesystem::equivalent(concat("/proc/", pid, "/exe"), concat("/proc/", tracer, "/exe"), error);
  // The fork may have let go and exited since the first read, which fails the comparison. So read again.
  return is_own_fork || read_tracer() != tracer ? 0 : tracer;
}

bool ProcessEntry::is_in_a_job() const {
  bool has_control_thread = false;
  for_each_in(concat("/proc/", pid, "/task"), [&](const std::filesystem::path& thread) {
    has_control_thread = has_control_thread || trim(read_proc_file(thread / "comm")) == kControlThreadName;
  });
  return has_control_thread;
}

ProcessTable::ProcessTable() {
  siginfo_t any{};
  if (::waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) return;  // It has no children.
  std::map<pid_t, std::vector<ProcessEntry>> all;
  for_each_in("/proc", [&](const std::filesystem::path& folder) {
    if (leading_number<pid_t>(folder.filename().native()) == 0) return;
    if (const auto entry = read_process(folder)) all[entry->parent].push_back(*entry);
  });
  for (std::vector<pid_t> parents{::getpid()}; !parents.empty();) {
    auto children = all.extract(parents.back());
    parents.pop_back();
    if (!children) continue;
    for (const ProcessEntry& child : children.mapped()) parents.push_back(child.pid);
    by_parent_.insert(std::move(children));
  }
}

const std::vector<ProcessEntry>& ProcessTable::children_of(pid_t pid) const {
  static const std::vector<ProcessEntry> none;
  const auto found = by_parent_.find(pid);
  return found != by_parent_.end() ? found->second : none;
}

std::vector<ProcessEntry> ProcessTable::family_of(pid_t leader) const {
  std::vector<ProcessEntry> family;
  const auto add_below = [&](const auto& recurse, pid_t parent, bool is_in_family) -> void {
    for (const ProcessEntry& child : children_of(parent)) {
      const bool belongs = is_in_family || child.pid == leader || child.group == leader;
      if (belongs) family.push_back(child);
      recurse(recurse, child.pid, belongs);
    }
  };
  add_below(add_below, ::getpid(), false);
  return family;
}

bool ProcessTable::contains(pid_t pid) const {
  return std::ranges::any_of(by_parent_, [pid](const auto& children) {
    return std::ranges::count(children.second, pid, &ProcessEntry::pid) != 0;
  });
}

}  // namespace rollcall::detail
