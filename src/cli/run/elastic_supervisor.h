#pragma once

#include "cli/run/job.h"

namespace rollcall::detail {

/// As supervise(), for --elastic and --join: each worker is restarted by itself.
int supervise_elastic(const Job& job, int signals);

}  // namespace rollcall::detail
