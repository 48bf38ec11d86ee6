#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <vector>

namespace rollcall::test {

/// This process's connected sockets, the standard streams aside.
inline std::vector<int> own_connections() {
  std::vector<int> connections;
  for (int fd = STDERR_FILENO + 1; fd < 256; ++fd) {
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    if (::getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) == 0) connections.push_back(fd);
  }
  return connections;
}

}  // namespace rollcall::test
