#pragma once

#include "protocol.h"
#include "settings.h"

namespace example {

/// Joins the job as server `index`, and holds a share of the weights until the job ends.
void run_server(const Settings& settings, Roles roles, int index);

}  // namespace example
