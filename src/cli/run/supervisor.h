#pragma once

#include "cli/run/job.h"

namespace rollcall::detail {

/// Runs this node's part of a job to its end, restarts included, and returns the exit status. It runs under
/// run_with_watchdog(), which provides `signals`.
int supervise(const Job& job, int signals);

}  // namespace rollcall::detail
