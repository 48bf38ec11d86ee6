#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "cli/run/output_relay.h"

namespace rollcall::detail {

/// Passes on a signal that does not stop the job, to these children, which are given with their names.
///
/// Ctrl-Z and SIGCONT go to their whole process groups. SIGUSR1 and SIGUSR2 kill whatever does not expect
/// them, so they go only to the worker itself, past any wrapper script and not to the worker's children.
void pass_on(int signal, const std::map<pid_t, std::string>& children, OutputRelay& output);

}  // namespace rollcall::detail
