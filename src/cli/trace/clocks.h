#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cli/trace/part.h"

namespace rollcall::detail {

/// Names one call among all parts, at either of its ends. Empty for a call from outside the job.
std::string identify_call(const TracePart& part, const TraceSpan& span);

/// For each of the parts' clocks, what to add to its times to bring all onto one.
///
/// It starts from the hosts' wall clocks. A call arrives after it was made and is answered after its handler
/// has ended, so where the wall clocks contradict that, the calls decide, as they would for NTP.
std::map<std::string, std::int64_t> align_clocks(const std::vector<TracePart>& parts);

}  // namespace rollcall::detail
