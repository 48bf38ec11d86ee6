#include "cli/run/report_socket.h"

#include <array>

#include "base/text.h"
#include "net/socket.h"

namespace rollcall::detail {

ReportSocket::ReportSocket()
    : name_("rollcall-report-" + to_hex(random_bytes(8))),
      socket_(checked_fd(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                         "cannot open a socket")) {
  const Address address = unix_address(name_);
  if (::bind(fd(), address.get(), address.length) != 0) throw SystemError("cannot bind a local socket");
}

std::optional<std::string> ReportSocket::receive() const {
  std::array<char, 64> report{};
  const ssize_t size = ::recv(fd(), report.data(), report.size(), 0);
  if (size < 0) return std::nullopt;
  return std::string(report.data(), static_cast<std::size_t>(size));
}

}  // namespace rollcall::detail
