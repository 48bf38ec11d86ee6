// `rollcall run` with real workers, and on several hosts.

#include <csignal>

#include "launchers/launching.h"

namespace rollcall::test {
namespace {

TEST(RunJob, BlamesTheWorkerThatLeftFirstThoughItExitsLast) {
  Process run(command({"run", "-n", "3", "--"}) + worker({"linger=2"}));
  EXPECT_TRUE(ends_with(run, 7, {"first, rank 2 (pid "}));
}

TEST(RunJob, RestartsWithKeysOfItsOwn) {
  Process run(command({"run", "-n", "3", "--max-restarts", "1", "--"}) + worker({"crash=0"}));
  EXPECT_TRUE(ends_with(run, 0, places("rollcall", {3}, 1) + Words{"because rank 0", "SIGKILL"}));
}

class Nodes : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_NETWORK();
    network.emplace(4);
  }

  Process& start(int host, int nodes, const Words& rest, Environment variables = {}) {
    variables.emplace("ROLLCALL_TOKEN", "secret");
    const Words run = command({"run", "--master", "host0:29500", "--nnodes", concat(nodes)});
    const bool has_rank = std::find(rest.begin(), rest.end(), "--node-rank") != rest.end();
    return agents.emplace_back(
        network->on(host, run + (has_rank ? Words{} : Words{"--node-rank", concat(host)}) + rest), variables);
  }

  void expect_all_end_with(int status, const Words& words) {
    for (Process& agent : agents) EXPECT_TRUE(ends_with(agent, status, words));
    agents.clear();
  }

  void await_all(const std::string& text) {
    for (Process& agent : agents) agent.await(text);
  }

  const Words sleeper{"-n", "1", "sh", "-c", "echo supervisor=$PPID; exec sleep 60"};
  std::optional<Network> network;
  std::list<Process> agents;
};

TEST_F(Nodes, FourHostsRestartTogether) {
  const std::vector<int> counts{2, 1, 3, 2};
  network->set_names(0, "127.0.1.1 host0");
  for (const int host : {3, 2, 1, 0}) {
    start(host, 4, Words{"-n", concat(counts[host]), "--max-restarts", "2"} + worker({"crash=4"}));
  }
  std::string output;
  for (Process& agent : agents) {
    EXPECT_TRUE(ends_with(agent, 0, {"restart 1 of 2, because rank 4 (host host2, pid ", "SIGKILL"}));
    output += agent.output();
  }
  for (const std::string& line : places("rollcall", counts, 1))
    EXPECT_NE(output.find(line), std::string::npos) << output;
  EXPECT_EQ(output.find("restart 2"), std::string::npos) << output;
}

TEST_F(Nodes, AHostHasTwoConnectionsToTheStoreWhateverItsWorkers) {
  start(0, 2, Words{"-n", "1"} + worker({"hold"}));
  start(1, 2, Words{"-n", "5"} + worker());
  agents.front().await("holding");
  EXPECT_EQ(network->shell(1, "ss -Htn state established dport = :29500 | wc -l"), "2\n");
  agents.front().tell("");
  expect_all_end_with(0, {});
}

TEST_F(Nodes, JobsMayFollowEachOtherOnOnePort) {
  for (const int host : {0, 1, 2}) {
    const Words run =
        command({"run", "--master", "host0:29500", "--nnodes", "3", "--node-rank", concat(host), "-n", "1"});
    agents.emplace_back(network->on(
        host,
        Words{"sh", "-ec", "for i in 1 2 3 4 5 6; do \"$@\"; done; echo all done", "sh"} + run + worker()));
  }
  expect_all_end_with(0, {"all done"});
}

TEST_F(Nodes, AFailureEndsEveryHostWithItsStatus) {
  for (const int host : {0, 1, 2})
    start(host, 3, {"-n", "1", "sh", "-c", "[ $RANK = 1 ] && exit 5; exec sleep 60"});
  expect_all_end_with(5, {"first, rank 1 (host host1, "});
  start(0, 2, sleeper);
  start(1, 2, {"-n", "1", "./absent"});
  expect_all_end_with(127, {"host host1 cannot run './absent'"});
}

TEST_F(Nodes, KillingOneAgentEndsTheOthers) {
  for (const int victim : {0, 1}) {
    for (const int host : {0, 1, 2}) start(host, 3, sleeper);
    await_all("supervisor=");
    std::next(agents.begin(), victim)->signal(SIGKILL);
    EXPECT_TRUE(
        ends_with(agents.back(), 137, {concat("node ", victim, " (host host", victim, ") got SIGKILL")}));
    expect_all_end_with(137, {});
    network->shell(0, "while ss -Hltn | grep -q :29500; do sleep 0.01; done");
  }
}

TEST_F(Nodes, AHostThatIsCutOffIsNamed) {
  for (const int host : {0, 1, 2}) start(host, 3, sleeper, {{"ROLLCALL_PEER_TIMEOUT", "2s"}});
  await_all("supervisor=");
  network->isolate(2);
  EXPECT_TRUE(ends_with(agents.back(), 1, {"node 0 is lost"}));
  agents.pop_back();
  expect_all_end_with(1, {"node 2 (host host2, ", "is lost"});
}

TEST_F(Nodes, AResetOfTheirStoreConnectionsGoesUnnoticed) {
  // The first attempt fails after the reset, so the restart needs both the events and the proxy to work
  // again.
  const std::string script =
      concat("if [ $ROLLCALL_ATTEMPT = 1 ]; then exec '", worker()[0], "'; fi; echo ready; ",
             "[ $RANK = 0 ] || exec sleep 60; read line; exit 3");
  for (const int host : {0, 1}) start(host, 2, {"--max-restarts", "1", "-n", "1", "sh", "-c", script});
  await_all("ready");
  // A firewall resets each connection that is open now, at its next packet. So the node's own and its
  // proxy's both break in the middle of a request, at the latest during the restart.
  network->shell(1, R"sh(
      open=$(ss -Htn state established dport = :29500 | awk '{ sub(/.*:/, "", $3); print $3 }' | paste -sd,)
      nft "add table inet resets; add chain inet resets out { type filter hook output priority 0; };
           add rule inet resets out tcp sport { $open } tcp dport 29500 reject with tcp reset")sh");
  agents.front().tell("");
  expect_all_end_with(0, {"restart 1 of 1, because rank 0", "rollcall attempt 1 rank "});
}

TEST_F(Nodes, KeepGoingOutlivesAHost) {
  for (const int host : {0, 1}) {
    start(host, 2,
          {"--keep-going", "-n", "1", "sh", "-c",
           "echo ready; [ $RANK = 0 ] || sleep 60; read line; echo finished"},
          {{"ROLLCALL_PEER_TIMEOUT", "2s"}});
  }
  await_all("ready");
  network->isolate(1);
  agents.front().await("is lost");
  agents.front().tell("");
  EXPECT_TRUE(ends_with(agents.front(), 1, {"[0] finished", "first, node 1"}));
}

TEST_F(Nodes, DisagreementsAndAbsencesAreNamed) {
  start(0, 2, sleeper);
  start(1, 3, sleeper);
  expect_all_end_with(1, {"--nnodes 3", "--nnodes 2"});
  start(0, 3, sleeper);
  start(1, 3, sleeper);
  start(2, 3, Words{"--node-rank", "1"} + sleeper);
  expect_all_end_with(1, {"--node-rank 1 was given twice", "host1", "host2"});
  start(0, 3, sleeper);
  network->shell(0, "until ss -Hltn | grep -q :29500; do sleep 0.01; done");
  start(1, 3, sleeper, {{"ROLLCALL_JOIN_TIMEOUT", "1s"}});
  expect_all_end_with(1, {"missing node rank 2"});
}

TEST_F(Nodes, ASurplusAgentLeavesTheJobUnharmed) {
  for (const int host : {0, 1}) start(host, 2, Words{"-n", "1"} + worker({"hold"}));
  agents.front().await("holding");
  EXPECT_TRUE(ends_with(start(2, 2, Words{"--node-rank", "1"} + sleeper), 1, {"given twice"}));
  EXPECT_TRUE(ends_with(start(0, 2, sleeper), 1, {"--node-rank 0 was given twice"}));
  agents.pop_back();
  agents.pop_back();
  agents.front().tell("");
  expect_all_end_with(0, {});
}

}  // namespace
}  // namespace rollcall::test
