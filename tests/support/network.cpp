#include "support/network.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <fstream>
#include <stdexcept>

#include "base/text.h"

namespace rollcall::test {

using detail::concat;

namespace {

std::string with_sbin(const std::string& script) { return "PATH=$PATH:/usr/sbin:/sbin; " + script; }

std::vector<std::string> namespace_holder(const std::string& set_up) {
  return {"unshare", "--net", "--mount", "--uts", "sh", "-ec", with_sbin(set_up + "; echo ready; exec cat")};
}

std::string output_of(const std::vector<std::string>& command) {
  Process process(command);
  if (process.wait() != 0) throw std::runtime_error(concat(command.back(), " failed:\n", process.output()));
  return process.output();
}

}  // namespace

bool leave_the_network() {
  if (::unshare(CLONE_NEWNET) != 0) return false;
  const detail::Fd socket(::socket(AF_INET, SOCK_DGRAM, 0));
  ifreq request{{"lo"}, {}};
  request.ifr_flags = IFF_UP;
  if (::ioctl(socket.get(), SIOCSIFFLAGS, &request) != 0)
    throw detail::SystemError("cannot bring up loopback");
  return true;
}

std::string Network::why_not_permitted() {
  Process trial({"unshare", "--net", "--mount", "--uts", "true"});
  return trial.wait() == 0 ? "" : "network namespaces need root: " + trial.output();
}

Network::Network(int hosts) : bridge_(namespace_holder("ip link add br0 type bridge; ip link set br0 up")) {
  std::string names;
  for (int host = 0; host < hosts; ++host) names += concat(address(host), ' ', name(host), '\n');
  const std::string lookup_order = folder_.path() / "nsswitch.conf";
  std::ofstream(lookup_order) << "passwd: files\ngroup: files\nhosts: files\n";
  bridge_.await("ready");
  for (int host = 0; host < hosts; ++host) {
    set_names(host, names);
    hosts_.push_back(std::make_unique<Process>(namespace_holder(concat(
        "mount --bind '", (folder_.path() / name(host)).string(), "' /etc/hosts; mount --bind '",
        lookup_order, "' /etc/nsswitch.conf; hostname ", name(host),
        "; ip link set lo up; ip link add eth0 type veth peer name port", host, " netns ", bridge_.pid(),
        "; ip address add ", address(host), "/24 dev eth0; ip link set eth0 up; nsenter -n -t ",
        bridge_.pid(), " ip link set port", host, " master br0 up"))));
  }
  for (const auto& host : hosts_) host->await("ready");
}

std::vector<std::string> Network::on(int host, const std::vector<std::string>& command) const {
  std::vector<std::string> words{
      "nsenter", "--net", "--mount", "--uts", "--wd", "--target", concat(hosts_.at(host)->pid())};
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

void Network::enter(int host) const {
  const detail::Fd network(
      ::open(concat("/proc/", hosts_.at(host)->pid(), "/ns/net").c_str(), O_RDONLY | O_CLOEXEC));
  if (::setns(network.get(), CLONE_NEWNET) != 0) throw detail::SystemError("cannot enter a host's network");
}

std::string Network::shell(int host, const std::string& script) const {
  return output_of(on(host, {"sh", "-ec", with_sbin(script)}));
}

void Network::set_names(int host, const std::string& lines) const {
  std::ofstream(folder_.path() / name(host)) << "127.0.0.1 localhost\n" << lines << '\n';
}

void Network::add_docker_bridge(int host, const std::string& name) const {
  shell(host, concat("ip link add ", name, " type bridge; ip address add 172.17.0.1/16 dev ", name,
                     "; ip link set ", name, " up"));
}

bool Network::add_ipv6() const {
  if (!std::filesystem::exists("/proc/net/if_inet6")) return false;
  for (int host = 0; host < static_cast<int>(hosts_.size()); ++host)
    shell(host, concat("ip address add fd77::", host + 1, "/64 dev eth0 nodad"));
  return true;
}

// Dropping on the way out would give the sender an error, which a real partition does not.
void Network::drop_input(int host, const std::string& match) const {
  shell(host,
        concat("nft 'add table inet faults; add chain inet faults in { type filter hook input priority 0; }; "
               "add rule inet faults in ",
               match, " drop'"));
}

void Network::filter_for(int host, Duration time, const std::string& action) const {
  const std::string set = concat("brief", detail::Clock::now().time_since_epoch().count());
  shell(host,
        concat("nft 'add table inet faults; add chain inet faults in { type filter hook input priority 0; }; "
               "add set inet faults ",
               set, " { type ipv4_addr; flags timeout; }; add element inet faults ", set, " { ",
               address(host), " timeout ", static_cast<long>(time.count() * 1e3),
               "ms }; add rule inet faults in iifname eth0 ip daddr @", set, ' ', action, '\''));
}

void Network::partition(int one, int other) const {
  drop_input(one, "ip saddr " + address(other));
  drop_input(other, "ip saddr " + address(one));
}

void Network::isolate(int host) const {
  for (int other = 0; other < static_cast<int>(hosts_.size()); ++other) {
    drop_input(other, other == host ? "iifname eth0" : "ip saddr " + address(host));
  }
}

void Network::heal() const {
  for (int host = 0; host < static_cast<int>(hosts_.size()); ++host) {
    shell(host, "nft 'add table inet faults; delete table inet faults'");
  }
}

}  // namespace rollcall::test
