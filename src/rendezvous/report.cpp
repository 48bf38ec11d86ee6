#include "rendezvous/report.h"

#include "base/settings.h"
#include "base/text.h"
#include "net/socket.h"

namespace rollcall::detail {
namespace {

void send_to_launcher(const std::string& report) {
  const auto name = read_variable("ROLLCALL_REPORT_SOCKET");
  if (!name) return;
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const Address launcher = unix_address(name->value);
  ::sendto(socket.get(), report.data(), report.size(), MSG_DONTWAIT | MSG_NOSIGNAL, launcher.get(),
           launcher.length);
}

}  // namespace

void report_lost_rank(int rank) noexcept { send_to_launcher(concat("lost ", rank)); }

void report_stage(WorkerStage stage, std::uint64_t nonce) noexcept {
  send_to_launcher(concat("stage ", static_cast<int>(stage), ' ', nonce));
}

}  // namespace rollcall::detail
