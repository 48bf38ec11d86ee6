// Hosts with several addresses, forwarders and firewalls.
#include <list>

#include "launchers/elastic_jobs.h"

namespace rollcall::test {
namespace {

const Environment::value_type kFixedPort{"ROLLCALL_WORKER_ENDPOINT", "0.0.0.0:40000"};

class Addresses : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_NETWORK();
    network.emplace(3);
  }

  Process& start(int host, int rank, int size, const std::string& master, Environment variables = {}) {
    variables.insert({{"ROLLCALL_MASTER", master},
                      {"ROLLCALL_RANK", concat(rank)},
                      {"ROLLCALL_WORLD_SIZE", concat(size)}});
    return processes.emplace_back(network->on(host, worker()), variables);
  }

  Process& start_node(int host, const std::string& master, const Words& options = {}) {
    const Words run =
        command({"run", "-n", "2", "--nnodes", "2", "--node-rank", concat(host), "--master", master});
    return processes.emplace_back(network->on(host, run + options + worker()),
                                  Environment{{"ROLLCALL_TOKEN", "t"}});
  }

  void expect_all_end_with(int status, const Words& words = {}) {
    for (Process& each : processes) {
      EXPECT_TRUE(ends_with(each, status, words));
      for (const char* slander : {"died", "frozen"}) EXPECT_FALSE(has_said(each, slander)) << each.output();
    }
    processes.clear();
  }

  /// Makes host 2 pass port 29500, and no other, on to host 0, as a Kubernetes Service does.
  void forward_store_port() const {
    network->shell(
        2,
        "echo 1 >/proc/sys/net/ipv4/ip_forward; nft 'add table ip service; "
        "add chain ip service in { type nat hook prerouting priority -100; }; "
        "add chain ip service out { type nat hook postrouting priority 100; }; "
        "add rule ip service in tcp dport 29500 dnat to 10.77.0.1; add rule ip service out masquerade'");
    network->drop_input(2, "meta l4proto tcp");
  }

  /// Has a firewall on that host treat connections to kFixedPort so.
  void block_workers_port(int host, const char* action) const {
    network->shell(
        host,
        concat("nft 'add table inet faults; add chain inet faults in { type filter hook input priority 0; }; "
               "add rule inet faults in tcp dport 40000 ",
               action, '\''));
  }

  std::optional<Network> network;
  std::list<Process> processes;
};

TEST_F(Addresses, TheMasterMayBeAServiceThatForwardsOnlyTheStoresPort) {
  forward_store_port();
  network->add_docker_bridge(0);
  for (const char* master : {"host2:29500", "10.77.0.3:29500"}) {
    for (const int rank : {0, 1, 2}) start(rank % 2, rank, 3, master);
    expect_all_end_with(0);
    for (const Words& options : {Words{}, Words{"--elastic"}}) {
      for (const int host : {0, 1}) start_node(host, master, options);
      expect_all_end_with(0);
    }
  }
}

TEST_F(Addresses, ARankZeroOnLoopbackSaysThatOtherHostsCannotJoin) {
  start_node(0, "localhost:29500").await("listens on loopback only (127.0.0.1:29500)");
  processes.clear();
  Process& master = start(0, 0, 2, "localhost:29501?timeout=5s");
  master.await("waiting for rank 1 to join; the store listens on loopback only");
  expect_all_end_with(1, {"did not arrive", "Note that the store listens on loopback only"});
}

TEST_F(Addresses, AJobMeetsThroughAFileWithWhateverItsHostsShare) {
  const TemporaryFolder shared;
  const std::string master = concat("file://", shared.path(), "/job");
  const auto meet = [&] {
    for (const int rank : {0, 1, 2, 3}) start(rank % 3, rank, 4, master);
    expect_all_end_with(0);
  };
  // The bridge has no telling name, and comes first.
  for (const int host : {0, 1, 2}) network->add_docker_bridge(host, "pods");
  network->shell(0, "ip route add default dev pods");
  meet();

  // Rank 0 also has an address that swallows packets.
  network->shell(0, "ip address add 10.88.0.1/24 dev pods; ip address del 172.17.0.1/16 dev pods");
  for (const int host : {1, 2}) network->shell(host, "ip route add 10.88.0.0/24 via 10.77.0.99");
  meet();

  if (!network->add_ipv6()) GTEST_SKIP() << "no IPv6";
  network->shell(2, "ip address del 10.77.0.3/24 dev eth0");
  meet();
}

TEST_F(Addresses, AMastersNameMayHaveAddressesOfBothFamilies) {
  if (!network->add_ipv6()) GTEST_SKIP() << "no IPv6";
  network->shell(2, "ip address del 10.77.0.3/24 dev eth0");
  for (const int host : {0, 1, 2}) {
    network->set_names(host, "10.77.0.1 master\nfd77::1 master");
    start(host, host, 3, "master:29500", {{"RESOLV_MULTI", "on"}});
  }
  expect_all_end_with(0);
}

TEST_F(Addresses, StatusAndLatecomersFindAWorkerWhoseFirstAddressIsWrong) {
  network->shell(0,
                 "ip link add pods type bridge; ip address add 10.88.0.1/24 dev pods; ip link set pods up; "
                 "ip route add default dev pods");
  const TemporaryFolder shared;
  const std::string master = concat("file://", shared.path(), "/job");
  const auto elastic = [&](int host, const std::string& place) {
    return Process(network->on(host, worker({"elastic"})),
                   {{"ROLLCALL_MASTER", master + place}, {"ROLLCALL_ELASTIC", "1"}});
  };
  Process first = elastic(0, "?rank=0&world_size=2");
  Process second = elastic(1, "?rank=1&world_size=2");
  await_worker(second, 1);
  Process late = elastic(0, "");
  EXPECT_TRUE(late.await("rank 2 incarnation 0").ends_with("at 10.88.0.1"));
  Process last = elastic(2, "");
  await_worker(last, 3);
  EXPECT_TRUE(ends_with(Process(network->on(1, command({"status", "--master", master}))), 0, {"4 running"}));
  for (Process* each : {&first, &second, &late, &last}) finish(*each);
  for (Process* each : {&first, &second, &late, &last}) EXPECT_TRUE(ends_with(*each, 0));
}

TEST_F(Addresses, AWorkerBehindAFirewallFailsTheJoinAndIsNotCalledDead) {
  // A refusal is also what a worker that has died gives, so that worker is lost. The error is init_rpc's
  // either way.
  for (const auto& [action, timeout, error] : {std::tuple{"drop", "3s", "error: cannot join the job"},
                                               {"reject with tcp reset", "30s", "error: "}}) {
    block_workers_port(1, action);
    for (const int rank : {0, 1, 2})
      start(rank, rank, 3, "host0:29500", {{"ROLLCALL_PEER_TIMEOUT", timeout}, kFixedPort});
    expect_all_end_with(1, {error, "never reached at 10.77.0.2:40000", "ROLLCALL_ADVERTISE"});
    network->heal();
  }
}

TEST_F(Addresses, ARankZeroBehindAFirewallDoesNotCallTheOthersDeadWhenTheyGiveUp) {
  block_workers_port(0, "reject with tcp reset");
  start(0, 0, 2, "host0:29500", {kFixedPort});
  EXPECT_TRUE(ends_with(start(1, 1, 2, "host0:29500"), 1,
                        {"never reached at 10.77.0.1:40000", "ROLLCALL_ADVERTISE"}));
  expect_all_end_with(1, {"error: "});
}

TEST_F(Addresses, ACallThatOnlyOnePairCannotMakeSaysSo) {
  network->shell(
      2,
      "nft 'add table inet faults; add chain inet faults in { type filter hook input priority 0; }; "
      "add rule inet faults in ip saddr 10.77.0.2 tcp dport 40000 reject with tcp reset'");
  for (const int rank : {0, 1, 2}) start(rank, rank, 3, "host0:29500", {kFixedPort});
  Process& caller = *std::next(processes.begin());
  EXPECT_TRUE(ends_with(caller, 1, {"never reached at 10.77.0.3:40000", "ROLLCALL_WORKER_ENDPOINT"}));
  EXPECT_FALSE(has_said(caller, "died")) << caller.output();
}

TEST_F(Addresses, WorkersTakeTheirPortsFromTheRangeThatTheFirewallAdmits) {
  for (const int host : {0, 1})
    network->drop_input(host, "iifname eth0 tcp flags syn / syn,ack tcp dport != 40000-40002");
  const Environment range{{"ROLLCALL_WORKER_ENDPOINT", "0.0.0.0:40000-40002"}};
  for (int rank = 0; rank < 5; ++rank) start(rank < 2 ? 0 : 1, rank, 5, "host0:40001", range);
  expect_all_end_with(0);

  start(0, 0, 3, "host0:40000", {{"ROLLCALL_WORKER_ENDPOINT", "0.0.0.0:40001"}});
  network->shell(0, "until ss -Hltn | grep -q :40001; do sleep 0.01; done");
  EXPECT_TRUE(ends_with(start(0, 1, 3, "host0:40000", {{"ROLLCALL_WORKER_ENDPOINT", "0.0.0.0:40000-40001"}}),
                        1, {"0.0.0.0:40000-40001, every port of the range is taken"}));
}

}  // namespace
}  // namespace rollcall::test
