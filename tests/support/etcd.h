#pragma once

#include <rollcall/store.h>

#include <deque>

#include "base/text.h"
#include "support/process.h"

namespace rollcall::test {

/// Real etcd members on loopback, with their data in a temporary folder. They may still be electing a leader.
class EtcdServers {
 public:
  explicit EtcdServers(int size = 1, const std::string& scheme = "http",
                       const std::vector<std::string>& flags = {})
      : client_ports_(size), peer_ports_(size) {
    std::string cluster;
    for (int i = 0; i < size; ++i) {
      cluster += detail::concat(i == 0 ? "m" : ",m", i, "=http://", peer_ports_[i].endpoint());
    }
    for (int i = 0; i < size; ++i) {
      const std::string client = detail::concat(scheme, "://", client_ports_[i].endpoint());
      const std::string peer = "http://" + peer_ports_[i].endpoint();
      std::vector<std::string> command{"etcd",
                                       detail::concat("--name=m", i),
                                       detail::concat("--data-dir=", folder_.path().string(), "/m", i),
                                       "--listen-client-urls=" + client,
                                       "--advertise-client-urls=" + client,
                                       "--listen-peer-urls=" + peer,
                                       "--initial-advertise-peer-urls=" + peer,
                                       "--initial-cluster=" + cluster,
                                       "--heartbeat-interval=50",
                                       "--election-timeout=500"};
      command.insert(command.end(), flags.begin(), flags.end());
      members_.emplace_back(command);
    }
  }

  Process& member(int index) { return members_[index]; }

  /// "host:port" of each member.
  std::vector<std::string> endpoints() const {
    std::vector<std::string> endpoints;
    endpoints.reserve(client_ports_.size());
    for (const ReservedPort& port : client_ports_) endpoints.push_back(port.endpoint());
    return endpoints;
  }

  /// Waits for a leader, and gives the index of the member that won the latest election.
  int leader() {
    const EtcdStore elected({.endpoints = endpoints(), .lease_ttl = forever, .connect_timeout = kPatience});
    constexpr std::string_view kWon = "became leader at term ";
    for (const auto deadline = detail::deadline_after(kPatience); detail::Clock::now() < deadline;) {
      std::map<int, int> winners;
      for (int i = 0; i < std::ssize(members_); ++i) {
        const std::string log = members_[i].output();
        if (const auto at = log.rfind(kWon); at != std::string::npos)
          winners[std::stoi(log.substr(at + kWon.size()))] = i;
      }
      if (!winners.empty()) return winners.rbegin()->second;
      std::this_thread::yield();
    }
    throw std::runtime_error("no member of etcd says that it is the leader");
  }

 private:
  TemporaryFolder folder_;
  std::deque<ReservedPort> client_ports_;
  std::deque<ReservedPort> peer_ports_;
  std::deque<Process> members_;
};

}  // namespace rollcall::test
