#pragma once

#include <memory>
#include <string>
#include <vector>

#include "support/process.h"
#include "support/requirements.h"

namespace rollcall::test {

/// Hosts on a bridge. Each has its own network, host name and /etc/hosts, and the bridge has a namespace too,
/// so nothing here can reach or change the machine's own network. All of it goes away with the test.
///
/// Host i is named "host<i>", has the address 10.77.0.<i + 1> on eth0, and at first resolves every host's
/// name. Failures throw std::runtime_error.
class Network {
 public:
  explicit Network(int hosts);

  /// Why this process cannot make namespaces, or "".
  static std::string why_not_permitted();

  static std::string name(int host) { return "host" + std::to_string(host); }
  static std::string address(int host) { return "10.77.0." + std::to_string(host + 1); }

  /// Turns a command into one that runs on a host, for Process. The process id is the command's own.
  std::vector<std::string> on(int host, const std::vector<std::string>& command) const;

  /// Moves this thread, and the threads that it starts from now on, to a host's network.
  void enter(int host) const;

  /// Runs a shell script on a host, and returns its output if it succeeded.
  std::string shell(int host, const std::string& script) const;

  /// Replaces what a host knows of names, localhost aside, with lines such as "127.0.1.1 host0".
  void set_names(int host, const std::string& lines) const;

  /// Gives a host a bridge that is up and leads nowhere, with the address that Docker's has on every host.
  void add_docker_bridge(int host, const std::string& name = "docker0") const;

  /// Also gives host i the address fd77::<i + 1>. False if the kernel has no IPv6.
  bool add_ipv6() const;

  /// Silently drops all traffic between two hosts, or between one and all the others.
  void partition(int one, int other) const;
  void isolate(int host) const;

  /// Drops the packets to a host that match an nftables expression, such as "tcp sport 80".
  void drop_input(int host, const std::string& match) const;

  /// For that long, drops all packets to a host, or answers them with TCP resets. Both return at once. The
  /// kernel keeps the time, so a busy machine cannot stretch it.
  void drop_for(int host, Duration time) const { filter_for(host, time, "drop"); }
  void reject_for(int host, Duration time) const {
    filter_for(host, time, "meta l4proto tcp reject with tcp reset");
  }

  /// Ends all partitions.
  void heal() const;

 private:
  void filter_for(int host, Duration time, const std::string& action) const;

  TemporaryFolder folder_;
  Process bridge_;  // These processes only keep their namespaces alive.
  std::vector<std::unique_ptr<Process>> hosts_;
};

/// Moves this thread, and the threads and processes that it starts from now on, to a network that has only
/// loopback. False without the right to.
bool leave_the_network();

}  // namespace rollcall::test

/// Starts a test whose ports or peers are not under its control: it gets a network to itself, or is skipped
/// as by SKIP_FOR_LACK_OF.
#define REQUIRE_OWN_LOOPBACK() \
  SKIP_FOR_LACK_OF(::rollcall::test::leave_the_network() ? "" : "a network namespace needs root")

/// Starts a test that uses Network: skips it in the same way where namespaces cannot be made.
#define REQUIRE_NETWORK()                             \
  REQUIRE_PROGRAMS("ip", "nft", "nsenter", "unshare") \
  SKIP_FOR_LACK_OF(::rollcall::test::Network::why_not_permitted())
