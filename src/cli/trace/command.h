#pragma once

#include <string>
#include <vector>

namespace rollcall::detail {

/// The arguments of `rollcall trace`, as typed.
struct TraceArguments {
  std::vector<std::string> parts;
  std::string output;
};

/// Returns the exit status. Throws Error.
int trace_command(const TraceArguments& arguments);

}  // namespace rollcall::detail
