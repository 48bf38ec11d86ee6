#include "cli/run/pass_on.h"

#include <csignal>
#include <functional>
#include <set>

#include "base/text.h"
#include "cli/run/process_table.h"
#include "cli/run/processes.h"

namespace rollcall::detail {
namespace {

// The members of a family for which `holds` is true, and for none of their ancestors.
template <class Test>
std::vector<pid_t> find_topmost(const std::vector<ProcessEntry>& family, Test holds) {
  std::vector<pid_t> found;
  std::set<pid_t> covered;
  for (const ProcessEntry& process : family) {
    const bool is_below = covered.contains(process.parent);
    if (!is_below && !holds(process)) continue;
    covered.insert(process.pid);
    if (!is_below) found.push_back(process.pid);
  }
  return found;
}

std::vector<pid_t> find_recipients(const std::vector<ProcessEntry>& family, int signal) {
  if (family.size() == 1) return {family[0].pid};
  std::vector<pid_t> workers = find_topmost(family, std::mem_fn(&ProcessEntry::is_in_a_job));
  if (!workers.empty()) return workers;
  // The program has not joined yet, or does not use the library. Bash with an EXIT trap catches every fatal
  // signal, even SIGVTALRM, only to run that trap and die.
  return find_topmost(family, [signal](const ProcessEntry& process) {
    return process.catches(signal) && !process.catches(SIGVTALRM);
  });
}

}  // namespace

void pass_on(int signal, const std::map<pid_t, std::string>& children, OutputRelay& output) {
  if (signal != SIGUSR1 && signal != SIGUSR2) {
    for (const auto& [child, name] : children) signal_group(child, signal);
    return;
  }
  const ProcessTable table;
  for (const auto& [child, name] : children) {
    const std::vector<pid_t> recipients = find_recipients(table.family_of(child), signal);
    if (recipients.empty())
      output.say(
          concat("not passing ", signal_name(signal), " on to ", name, ": none of its processes handles it"));
    for (const pid_t pid : recipients) ::kill(pid, signal);
  }
}

}  // namespace rollcall::detail
