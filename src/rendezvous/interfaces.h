#pragma once

#include <string>
#include <vector>

namespace rollcall::detail {

/// The addresses by which other hosts may reach this one, the likeliest first: at most eight, and loopback if
/// there is no other. With ROLLCALL_INTERFACE they are that interface's. The host's own name is not used,
/// since it often resolves to loopback or to nothing.
std::vector<std::string> outward_addresses();

/// A worker's `ip`, and then each of its comma-separated `other_ips`.
std::vector<std::string> list_hosts(const std::string& ip, const std::string& other_ips);

/// Those of one host's addresses that are worth dialling from here. Every host may have an address such as
/// Docker's 172.17.0.1, so if that host is another, the addresses that this one has too are left out.
std::vector<std::string> hosts_to_try(std::vector<std::string> hosts);

}  // namespace rollcall::detail
