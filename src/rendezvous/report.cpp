#include "base/text.h"
#include "net/socket.h"
#include "rendezvous/plan.h"

namespace rollcall::detail {

void report_lost_rank(int rank) noexcept {
  const auto name = read_variable("ROLLCALL_REPORT_SOCKET");
  if (!name) return;
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const Address launcher = unix_address(name->value);
  const std::string report = concat("lost ", rank);
  ::sendto(socket.get(), report.data(), report.size(), MSG_DONTWAIT | MSG_NOSIGNAL, launcher.get(),
           launcher.length);
}

}  // namespace rollcall::detail
