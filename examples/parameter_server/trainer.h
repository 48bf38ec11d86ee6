#pragma once

#include "protocol.h"
#include "settings.h"

namespace example {

/// Joins the job as trainer `index`, and trains on its share of every batch. Trainer 0 also gives the servers
/// their first weights, shows the progress, saves the checkpoints and tests the model. One that replaces a
/// lost trainer goes on where the servers say.
void run_trainer(const Settings& settings, Roles roles, int index);

}  // namespace example
