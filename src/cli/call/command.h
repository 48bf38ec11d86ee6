#pragma once

#include <string>
#include <vector>

namespace rollcall::detail {

/// The arguments of `rollcall call` and `rollcall functions`, as typed.
struct CallArguments {
  std::string master;
  std::string timeout;
  std::string worker;
  std::string function;
  std::vector<std::string> values;
};

/// Both return the exit status, and throw Error.
int call_command(const CallArguments& arguments);
int functions_command(const CallArguments& arguments);

}  // namespace rollcall::detail
