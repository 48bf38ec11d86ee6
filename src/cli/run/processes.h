#pragma once

#include <rollcall/duration.h>
#include <sys/types.h>

#include <csignal>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/system.h"

namespace rollcall::detail {

/// Starts a program in a process group of its own, which dies if the calling thread does. It gets this
/// process's environment with `variables` on top. An `input` of -1 is /dev/null. Throws SystemError.
pid_t spawn(std::vector<std::string> command, const std::map<std::string, std::string>& variables, int input,
            int output, int errors);

/// The processes whose parent this one is.
std::set<pid_t> list_children();

/// Kills and reaps children until only the spared ones are left. In a subreaper, that ends every descendant.
void kill_descendants(const std::set<pid_t>& spared = {});

/// How long a process may outlive SIGKILL before that is worth a line, and the line.
inline constexpr Duration kTimeToDie{10};
std::string describe_undying(const std::string& who);

/// "SIGKILL".
std::string signal_name(int number);

/// From a waitpid() status: "exited with status 3" or "was killed by SIGSEGV", and what a shell would report.
std::string describe_ending(int wait_status);
int shell_status(int wait_status);

}  // namespace rollcall::detail
