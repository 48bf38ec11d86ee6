#pragma once

#include <rollcall/duration.h>

#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/settings.h"
#include "base/system.h"
#include "net/credentials.h"

namespace rollcall::detail {

/// Gives a job's token to the same user's other commands on this host, such as `rollcall status`, so that the
/// token is never typed, shown or stored. It listens, on a thread of its own, on an abstract Unix socket that
/// is named after the user and the master. Each side checks the other's user id with the kernel.
class TokenServer {
 public:
  /// Throws SystemError.
  TokenServer(const std::string& master, const Credentials& credentials);
  ~TokenServer();

 private:
  void serve() const;

  const std::string message_;
  const Fd listener_;
  Doorbell closing_;
  std::thread thread_;
};

/// The credentials for the job at this URL: those of this user's job there, or else ROLLCALL_TOKEN and
/// ROLLCALL_TLS. Throws invalid_argument.
Credentials find_credentials(const std::optional<Setting>& master, Duration timeout);

/// The HOST:PORT of the master of each job that this user has started here with `rollcall run`.
std::vector<std::string> list_local_jobs();

/// The job that a command means: that of its --master flag, of ROLLCALL_MASTER, or the user's only one on
/// this host. Throws invalid_argument if there is none of those.
Setting choose_master(const std::string& flag);

}  // namespace rollcall::detail
