#include "rendezvous/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <cstring>
#include <fstream>
#include <memory>

#include "base/text.h"
#include "net/socket.h"

namespace rollcall::detail {
namespace {

std::string default_route_interface() {
  std::ifstream routes("/proc/net/route");
  for (std::string line; std::getline(routes, line);) {
    const auto columns = split(line, '\t');
    if (columns.size() > 7 && columns[1] == "00000000" && columns[7] == "00000000") {
      return std::string(columns[0]);
    }
  }
  return {};
}

}  // namespace

std::string outward_address() {
  const auto chosen = read_variable("ROLLCALL_INTERFACE");
  const std::string preferred = chosen ? chosen->value : default_route_interface();
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) throw SystemError("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);

  std::string best;
  int best_score = -1;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (entry->ifa_flags & IFF_UP) == 0) continue;
    Address address;
    address.length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::memcpy(&address.storage, entry->ifa_addr, address.length);
    const std::string host = address.endpoint().host;
    const bool is_preferred = preferred == entry->ifa_name;
    if (host.starts_with("fe80:") || (chosen ? !is_preferred : address.is_loopback())) continue;
    const int score = (host.starts_with("169.254.") ? 0 : 8) + (is_preferred ? 4 : 0) +
                      ((entry->ifa_flags & IFF_RUNNING) != 0 ? 2 : 0) + (family == AF_INET ? 1 : 0);
    if (score > best_score) {
      best = host;
      best_score = score;
    }
  }
  if (best.empty() && chosen) chosen->reject("is not a network interface that is up and has an address");
  return best.empty() ? "127.0.0.1" : best;
}

}  // namespace rollcall::detail
