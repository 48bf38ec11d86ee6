#pragma once

#include <rollcall/stats.h>

#include "schema/stats.capnp.h"

namespace rollcall::detail {

void write_stats(wire::Stats::Builder out, const Stats& stats);

/// Throws a kj exception if the message is malformed.
Stats read_stats(wire::Stats::Reader in);

}  // namespace rollcall::detail
