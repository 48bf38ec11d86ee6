#pragma once

#include <string>
#include <vector>

#include "cli/trace/part.h"

namespace rollcall::detail {

/// Writes the parts, of which there is at least one, as a file in Chrome's trace-event format. It holds one
/// part in memory at a time, and replaces the file in one step. Throws Error.
void write_timeline(const std::vector<TracePart>& parts, const std::string& path);

/// The file that write_timeline() fills in this process, and then renames to `path`.
std::string timeline_draft(const std::string& path);

/// The line that tells the user what has been written.
std::string describe_timeline(const std::vector<TracePart>& parts, const std::string& path);

}  // namespace rollcall::detail
