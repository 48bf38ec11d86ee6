#pragma once

#include <string>

namespace rollcall::detail {

/// The arguments of `rollcall status`, as typed.
struct StatusArguments {
  std::string master;
  std::string worker;
  std::string listen;
  std::string timeout = "2s";
  std::string interval = "1s";
  bool watch = false;
  bool json = false;
  bool prometheus = false;
  bool all = false;
};

/// Returns the exit status. Throws Error.
int status_command(const StatusArguments& arguments);

}  // namespace rollcall::detail
