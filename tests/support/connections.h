#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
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

/// Aborts this process's connections to a port with a reset, as `ss -K` does. Returns how many there were.
inline int reset_connections_to(int port) {
  int count = 0;
  for (const int fd : own_connections()) {
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    ::getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size);
    if (peer.sin_family != AF_INET || ntohs(peer.sin_port) != port) continue;
    const sockaddr nowhere{AF_UNSPEC, {}};
    // Past the C library, since ThreadSanitizer takes connect() for the making of a new descriptor.
    count += ::syscall(SYS_connect, fd, &nowhere, sizeof nowhere) == 0 ? 1 : 0;
  }
  return count;
}

}  // namespace rollcall::test
