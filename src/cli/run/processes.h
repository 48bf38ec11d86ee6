#pragma once

#include <sys/types.h>

#include <csignal>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/system.h"

namespace rollcall::detail {

/// Starts a program in a process group of its own, which dies if the calling thread does. It gets this
/// process's environment with `variables` on top, where an empty value removes the variable. An `input` of -1
/// is /dev/null. Throws SystemError.
pid_t spawn(std::vector<std::string> command, const std::map<std::string, std::string>& variables, int input,
            int output, int errors);

/// Sends a signal to a child that spawn() has started, and to its process group.
void signal_group(pid_t child, int number);

/// The processes whose parent this one is.
std::set<pid_t> list_children();

/// The last resort, without grace or log lines: kills and reaps children until only the spared ones are left.
/// A subreaper inherits the children of each process that it kills, so there this ends every descendant.
void kill_descendants(const std::set<pid_t>& spared = {});

/// The line that reports a process which has survived SIGKILL.
std::string describe_unkillable(const std::string& who);

/// A signal's name, such as "SIGKILL".
std::string signal_name(int number);

/// Describes a status from waitpid(): "exited with status 3", or "was killed by SIGSEGV".
std::string describe_exit(int wait_status);

/// The status that a shell would report: the exit code, or 128 plus the signal.
int shell_status(int wait_status);

}  // namespace rollcall::detail
