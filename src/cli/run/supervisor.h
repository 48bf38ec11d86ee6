#pragma once

#include "cli/run/job.h"

namespace rollcall::detail {

/// Runs this node's part of a job to its end, restarts included, and returns the exit status. It is the body
/// of run_with_watchdog(), and `signals` is that function's descriptor.
int supervise(const Job& job, int signals);

}  // namespace rollcall::detail
