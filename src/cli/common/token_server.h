#pragma once

#include <rollcall/duration.h>

#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/system.h"

namespace rollcall::detail {

/// Hands a job's token to the other commands of the same user on this host, so that it is never typed, shown
/// or stored. It listens on an abstract Unix socket named after the user and the master, on a thread of its
/// own, and each side asks the kernel who the other is.
class TokenServer {
 public:
  /// Throws SystemError.
  TokenServer(const std::string& master, std::string token);
  ~TokenServer();

 private:
  void serve() const;

  const std::string token_;
  const Fd listener_;
  Doorbell closing_;
  std::thread thread_;
};

/// The token of this user's job at that HOST:PORT, which may be empty; nothing if no desk answers for it.
std::optional<std::string> fetch_token(const std::string& master, Duration timeout);

/// The masters that this user's desks are named after.
std::vector<std::string> list_local_jobs();

}  // namespace rollcall::detail
