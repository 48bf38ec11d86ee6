#pragma once

#include "harness.h"

// The workloads that only rollcall runs. Most set a figure beside a yardstick, and time the two in turns, so
// that both meet the same noise.
namespace bench {

/// Serves what they call.
void serve_shapes();

/// Runs named_arrays, shared_tensor, stream, crowded or busy_handlers. False for any other workload.
bool measure_shape(const Cell& cell, int server);

}  // namespace bench
