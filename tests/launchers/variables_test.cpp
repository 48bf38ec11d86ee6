// Jobs that are started by hand, with the variables that each launcher would set, on hosts whose names
// mislead.

#include <csignal>

#include "launchers/launching.h"

namespace rollcall::test {
namespace {

Environment plain(int rank, int world_size, const std::string& master) {
  return {{"RANK", concat(rank)},
          {"WORLD_SIZE", concat(world_size)},
          {"MASTER_ADDR", master},
          {"MASTER_PORT", "29500"}};
}

TEST(Variables, PaddlesAreObeyed) {
  const ReservedPort master;
  std::list<ReservedPort> own_ports(2);
  std::list<Process> workers;
  for (const ReservedPort& port : own_ports) {
    workers.emplace_back(worker({"hold"}), Environment{{"PADDLE_TRAINER_ID", concat(workers.size())},
                                                       {"PADDLE_TRAINERS_NUM", "2"},
                                                       {"PADDLE_MASTER_ENDPOINT", master.endpoint()},
                                                       {"PADDLE_WORKER_ENDPOINT", port.endpoint()}});
  }
  workers.front().await("holding");
  EXPECT_TRUE(
      ends_with(Process({"ss", "-Hltn"}), 0, {own_ports.front().endpoint(), own_ports.back().endpoint()}));
  workers.front().tell("");
  EXPECT_TRUE(ends_with(workers.front(), 0, {places("paddle", {2})[0]}));
  EXPECT_TRUE(ends_with(workers.back(), 0, {places("paddle", {2})[1]}));
}

TEST(Variables, ADescriptorLimitThatIsTooLowForTheJobIsNamed) {
  const ReservedPort port;
  Process master(Words{"sh", "-c", "ulimit -n 200; exec \"$0\""} + worker(),
                 {{"ROLLCALL_MASTER", port.endpoint() + "?world_size=500"}});
  EXPECT_TRUE(ends_with(master, 1, {"500", "ulimit -n"}));
}

class Hosts : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_NETWORK();
    network.emplace(2);
  }

  Process& start(int host, const Environment& variables, const Words& options = {}) {
    return workers.emplace_back(network->on(host, worker(options)), variables);
  }

  // The workers must have been started in rank order.
  void expect_success(const Words& lines) {
    auto line = lines.begin();
    for (Process& each : workers) EXPECT_TRUE(ends_with(each, 0, {*line++}));
    workers.clear();
  }

  std::optional<Network> network;
  std::list<Process> workers;
};

TEST_F(Hosts, TheMastersNameMayResolveToLoopbackOnTheMaster) {
  network->set_names(0, "127.0.1.1 host0");
  for (const int rank : {0, 1, 2}) start(rank / 2, plain(rank, 3, "host0"));
  expect_success(places("env", {2, 1}));
}

TEST_F(Hosts, AWorkersOwnNameMayResolveToAnythingOrNothing) {
  for (const char* own_name : {"169.254.3.4 host1", "fe80::1 host1", ""}) {
    network->set_names(1, concat("10.77.0.1 host0\n", own_name));
    for (const int rank : {0, 1}) start(rank, plain(rank, 2, "host0"));
    expect_success({"at 10.77.0.1", "at 10.77.0.2"});
  }
}

TEST_F(Hosts, AMasterOnLoopbackKeepsEverySocketThere) {
  for (const char* master : {"127.0.0.1", "localhost"}) {
    for (const int rank : {0, 1}) start(0, plain(rank, 2, master), {"hold"});
    workers.front().await("holding");
    EXPECT_EQ(network->shell(0, "ss -Hltn | awk '{ sub(/:[0-9]+$/, \"\", $4); print $4 }'"),
              "127.0.0.1\n127.0.0.1\n127.0.0.1\n");
    workers.front().tell("");
    expect_success(places("env", {2}));
  }
}

TEST_F(Hosts, AnIpv6MasterWorks) {
  if (Process(network->on(0, {"grep", "-q", "lo", "/proc/net/if_inet6"})).wait() != 0)
    GTEST_SKIP() << "no IPv6";
  for (const int rank : {0, 1}) start(0, plain(rank, 2, "::1"));
  expect_success({"at ::1", "at ::1"});
}

TEST_F(Hosts, AnEarlyWorkerThatConnectsToItselfLetsGo) {
  // With one ephemeral port, and that the master's, every try to connect reaches itself.
  const std::string range = " >/proc/sys/net/ipv4/ip_local_port_range";
  network->shell(0, "echo 29500 29500" + range);
  start(0, plain(1, 2, "127.0.0.1"));
  network->shell(
      0, "until awk '/^Tcp: [0-9]/ { exit $6 < 3 }' /proc/net/snmp; do sleep 0.01; done; echo 32768 60999" +
             range);
  start(0, plain(0, 2, "127.0.0.1"));
  expect_success({"rank 1/2", "rank 0/2"});
}

TEST_F(Hosts, AnIndexedJobWaitsForItsMastersName) {
  const auto pod = [&](int index) -> Process& {
    return start(index, {{"JOB_COMPLETION_INDEX", concat(index)},
                         {"ROLLCALL_WORLD_SIZE", "2"},
                         {"ROLLCALL_MASTER", "job-0.job:29500"},
                         {"ROLLCALL_LOG", "info"}});
  };
  pod(0).await("launcher kubernetes");
  pod(1).await("launcher kubernetes");
  network->shell(0, "until ss -Hltn | grep -q :29500; do sleep 0.01; done");
  for (const int host : {0, 1}) network->set_names(host, "10.77.0.1 job-0.job");
  expect_success(places("kubernetes", {1, 1}));
}

TEST_F(Hosts, AFileLeadsOtherHostsToRankZero) {
  const TemporaryFolder shared;
  for (const int rank : {0, 1}) {
    network->set_names(rank, "");
    start(rank, {{"ROLLCALL_MASTER", concat("file://", shared.path(), "/job?world_size=2&rank=", rank)}},
          {"rounds=2"});
  }
  expect_success({"at 10.77.0.1", "at 10.77.0.2"});
  EXPECT_TRUE(std::filesystem::is_empty(shared.path()));
}

Environment through_proxy(int rank, int world_size) {
  return {{"ROLLCALL_MASTER", concat("parallel://host0:29500?world_size=", world_size, "&rank=", rank)}};
}

TEST_F(Hosts, WorkersOfAHostShareOneConnectionToTheStore) {
  network->set_names(0, "127.0.1.1 host0");
  for (int rank = 0; rank < 7; ++rank) start(rank < 3 ? 0 : 1, through_proxy(rank, 7), {"hold", "rounds=2"});
  workers.front().await("holding");
  EXPECT_EQ(network->shell(1, "ss -Htn state established dport = :29500 | wc -l"), "1\n");
  workers.front().tell("\n");
  expect_success(places("none", {3, 4}));
}

TEST_F(Hosts, ProxiesMayMeetTheClosingStoreOfAnEarlierRound) {
  for (int rank = 0; rank < 6; ++rank) start(rank % 2, through_proxy(rank, 6), {"rounds=30"});
  workers.front().wait(Duration(170));  // Thirty jobs take long under a sanitizer, on a busy machine.
  expect_success(Words(6, "none attempt 0"));
}

TEST_F(Hosts, AnotherWorkerTakesOverFromAProxyThatDiesEarly) {
  Process doomed(network->on(1, worker()), through_proxy(1, 3));
  network->shell(1, "until ss -Hxl | grep -q rollcall-proxy; do sleep 0.01; done");
  start(1, through_proxy(2, 3));
  doomed.signal(SIGKILL);
  doomed.wait();
  start(1, through_proxy(1, 3));
  start(0, through_proxy(0, 3));
  expect_success({"rank 2/3", "rank 1/3", "rank 0/3"});
}

TEST_F(Hosts, TheDeathOfAProxyIsAnErrorForEveryone) {
  Process holder(network->on(1, worker()), through_proxy(1, 3));
  network->shell(1, "until ss -Hxl | grep -q rollcall-proxy; do sleep 0.01; done");
  start(1, through_proxy(2, 3));
  start(0, through_proxy(0, 3), {"hold"}).await("holding");
  holder.signal(SIGKILL);
  EXPECT_TRUE(ends_with(workers.front(), 1, {"error: "}));
  workers.back().tell("");
  EXPECT_TRUE(ends_with(workers.back(), 1, {"is lost"}));
}

TEST_F(Hosts, RankZeroOnTheWrongHostSaysSo) {
  EXPECT_TRUE(
      ends_with(start(1, plain(0, 2, "10.77.0.1")), 1, {"10.77.0.1:29500", "not an address of this host"}));
}

}  // namespace
}  // namespace rollcall::test
