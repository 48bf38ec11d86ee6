#include "cli/trace/command.h"

#include <rollcall/error.h>

#include <iostream>

#include "base/text.h"
#include "cli/trace/timeline.h"

namespace rollcall::detail {

int trace_command(const TraceArguments& arguments) {
  const std::vector<TracePart> parts = find_trace_parts(arguments.parts);
  if (parts.empty()) {
    throw Error(ErrorCode::invalid_argument,
                concat("no worker has recorded anything in ", quote(arguments.parts.front()),
                       "; name the folder that ROLLCALL_TRACE named"));
  }
  write_timeline(parts, arguments.output);
  std::cerr << "rollcall: " << describe_timeline(parts, arguments.output) << '\n';
  return 0;
}

}  // namespace rollcall::detail
