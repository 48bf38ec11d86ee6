#pragma once

#include "protocol.h"
#include "settings.h"

namespace example {

/// Joins the job as server `index`, and holds a share of the weights until the job ends. One that replaces a
/// lost server takes its share from the checkpoint.
void run_server(const Settings& settings, Roles roles, int index);

}  // namespace example
