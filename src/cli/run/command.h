#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rollcall::detail {

/// The arguments of `rollcall run`, as typed.
struct RunArguments {
  std::string workers;
  std::string nodes = "1";
  std::string node_rank;
  std::string master;
  std::optional<std::string> join;
  std::optional<std::string> max_restarts;
  std::string grace = "10s";
  std::string log_dir;
  std::string trace;
  bool elastic = false;
  bool keep_going = false;
  bool no_prefix = false;
  bool multi_prog = false;
  std::vector<std::string> command;
};

/// Returns the exit status. Throws Error.
int run_command(const RunArguments& arguments);

}  // namespace rollcall::detail
