#pragma once

#include <optional>
#include <string>

namespace rollcall::detail {

/// The arguments of `rollcall store`, as typed.
struct StoreArguments {
  std::string listen = "127.0.0.1:29500";
  std::string master;
  std::string timeout = "10s";
  std::string key;
  std::optional<std::string> value;
  bool raw = false;
};

/// Each returns the exit status, or throws Error.
int store_serve_command(const StoreArguments& arguments);
int store_get_command(const StoreArguments& arguments);
int store_set_command(const StoreArguments& arguments);
int store_list_command(const StoreArguments& arguments);

}  // namespace rollcall::detail
