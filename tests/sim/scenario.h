#pragma once

#include "world.h"

namespace rollcall::sim {

/// Runs the job and the faults that a seed stands for, to the end. Throws a Violation. `trace` may be null.
void run_seed(std::uint64_t seed, Tally& tally, std::ostream* trace);

}  // namespace rollcall::sim
