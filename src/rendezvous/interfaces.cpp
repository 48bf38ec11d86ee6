#include "rendezvous/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>

#include "base/text.h"
#include "net/socket.h"

namespace rollcall::detail {
namespace {

constexpr std::size_t kMostOutwardAddresses = 8;

// IPv4's, or else IPv6's.
std::string default_route_interface() {
  std::ifstream routes("/proc/net/route");
  for (std::string line; std::getline(routes, line);) {
    const auto columns = split(line, '\t');
    if (columns.size() > 7 && columns[1] == "00000000" && columns[7] == "00000000") {
      return std::string(columns[0]);
    }
  }
  std::ifstream ipv6_routes("/proc/net/ipv6_route");
  for (std::string line; std::getline(ipv6_routes, line);) {
    const auto columns = split(line, ' ');
    if (columns.size() > 9 && columns[1] == "00" && columns.back() != "lo")
      return std::string(columns.back());
  }
  return {};
}

// Bridges for containers and virtual machines, which seldom lead to another host.
bool is_local_bridge(std::string_view name) {
  return name.starts_with("docker") || name.starts_with("br-") || name.starts_with("virbr") ||
         name.starts_with("podman") || name.starts_with("cni");
}

}  // namespace

std::vector<std::string> outward_addresses() {
  const auto chosen = read_variable("ROLLCALL_INTERFACE");
  const std::string preferred = chosen ? chosen->value : default_route_interface();

  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) throw SystemError("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);

  std::multimap<int, std::string, std::greater<>> by_score;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (entry->ifa_flags & IFF_UP) == 0) continue;
    Address address;
    address.length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::memcpy(&address.storage, entry->ifa_addr, address.length);
    const std::string host = address.endpoint().host;
    const bool is_preferred = preferred == entry->ifa_name;
    if (host.starts_with("fe80:") || (chosen ? !is_preferred : address.is_loopback())) continue;
    const int score = (host.starts_with("169.254.") ? 0 : 16) + (is_preferred ? 8 : 0) +
                      (is_local_bridge(entry->ifa_name) ? 0 : 4) +
                      ((entry->ifa_flags & IFF_RUNNING) != 0 ? 2 : 0) + (family == AF_INET ? 1 : 0);
    by_score.emplace(score, host);
  }
  if (by_score.empty() && chosen) chosen->reject("is not a network interface that is up and has an address");
  if (by_score.empty()) return {"127.0.0.1"};
  std::vector<std::string> hosts;
  for (const auto& [score, host] : by_score) hosts.push_back(host);
  hosts.resize(std::min(hosts.size(), kMostOutwardAddresses));
  return hosts;
}

std::vector<std::string> list_hosts(const std::string& ip, const std::string& other_ips) {
  std::vector<std::string> hosts{ip};
  if (other_ips.empty()) return hosts;
  for (const std::string_view host : split(other_ips, ',')) hosts.emplace_back(host);
  return hosts;
}

std::vector<std::string> hosts_to_try(std::vector<std::string> hosts) {
  if (hosts.size() == 1) return hosts;
  const std::vector<std::string> own = outward_addresses();
  const auto is_own = [&](const std::string& host) { return std::ranges::count(own, host) != 0; };
  const auto is_offered = [&](const std::string& host) { return std::ranges::count(hosts, host) != 0; };
  const bool is_on_this_host = std::ranges::all_of(own, is_offered) || std::ranges::all_of(hosts, is_own);
  if (!is_on_this_host) std::erase_if(hosts, is_own);
  return hosts;
}

}  // namespace rollcall::detail
