#pragma once

#include "settings.h"

namespace example {

/// Joins a running elastic job, prints the accuracy of the weights that its servers hold, and leaves.
void run_evaluator(const Settings& settings);

}  // namespace example
