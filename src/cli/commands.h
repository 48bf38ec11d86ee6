#pragma once

#include <optional>
#include <string>
#include <vector>

// The subcommands, each in a file of its own. They take their arguments as typed, return the exit status, and
// throw Error. Only main.cpp includes CLI11, which is slow to compile.
namespace rollcall::detail {

struct RunArguments {
  std::string workers;
  std::string nodes = "1";
  std::string node_rank;
  std::string master;
  std::string max_restarts = "0";
  std::string grace = "10s";
  bool keep_going = false;
  bool no_prefix = false;
  std::vector<std::string> command;
};

int run_command(const RunArguments& arguments);

struct StoreArguments {
  std::string listen = "127.0.0.1:29500";
  std::string master;
  std::string timeout = "10s";
  std::string key;
  std::optional<std::string> value;
  bool raw = false;
};

int store_serve_command(const StoreArguments& arguments);
int store_get_command(const StoreArguments& arguments);
int store_set_command(const StoreArguments& arguments);
int store_list_command(const StoreArguments& arguments);

struct StatusArguments {
  std::string master;
  std::string worker;
  std::string timeout = "2s";
  std::string interval = "1s";
  bool watch = false;
  bool json = false;
  bool prometheus = false;
  bool all = false;
};

int status_command(const StatusArguments& arguments);

}  // namespace rollcall::detail
