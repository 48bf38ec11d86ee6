// Jobs that meet in an etcd cluster of three members.

#ifdef ROLLCALL_HAS_ETCD

#include "support/etcd.h"

#include <csignal>

#include "launchers/elastic_jobs.h"

namespace rollcall::test {
namespace {

class EtcdJob : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_PROGRAMS("etcd");
    const int index = servers.emplace(3).leader();
    leader = &servers->member(index);
    // The leader is listed first, so that it is the member that the workers use.
    const Words members = servers->endpoints();
    url = concat("etcd://", members[index], ',', members[(index + 1) % 3], ',', members[(index + 2) % 3],
                 "/jobs/");
  }

  void start(int rank, const Words& options = {}) { workers.emplace_back(worker(options), place_of(rank)); }

  Environment place_of(int rank, const std::string& token = "first") const {
    return {{"ROLLCALL_MASTER", concat(url, "?world_size=3&run_id=one&rank=", rank)},
            {"ROLLCALL_TOKEN", token}};
  }

  std::string keys() const {
    Process list(command({"store", "list", "--master", url}));
    EXPECT_TRUE(ends_with(list, 0));
    return list.output();
  }

  void expect_clean_end() {
    const Words lines = places("none", {3});
    auto line = lines.begin();
    for (Process& each : workers) EXPECT_TRUE(ends_with(each, 0, {*line++}));
    EXPECT_EQ(keys(), "one/rollcall/master\n");  // The announcement, marked as ended.
  }

  std::optional<EtcdServers> servers;
  Process* leader = nullptr;
  std::string url;
  std::list<Process> workers;
};

TEST_F(EtcdJob, SurvivesTheLeadersLossWhileJoining) {
  start(0);
  start(1);
  while (keys().empty()) ASSERT_TRUE(workers.front().is_running()) << workers.front().output();
  leader->signal(SIGKILL);
  start(2);
  expect_clean_end();
}

TEST_F(EtcdJob, SurvivesTheLeadersLossWhileRunning) {
  for (const int rank : {0, 1, 2}) start(rank, {"hold"});
  workers.front().await("holding");
  EXPECT_NE(keys().find("one/"), std::string::npos);
  leader->signal(SIGKILL);
  workers.front().tell("");
  expect_clean_end();
}

TEST_F(EtcdJob, IsUnharmedByASecondJobWithAnotherToken) {
  for (const int rank : {0, 1, 2}) start(rank, {"hold"});
  workers.front().await("holding");
  for (const int rank : {0, 1})
    EXPECT_TRUE(ends_with(Process(worker(), place_of(rank, "second")), 1, {"another token"}));
  workers.front().tell("");
  expect_clean_end();
}

TEST_F(EtcdJob, RunsTheExamples) {
  EXPECT_TRUE(examples_run_under(command({"run", "-n", "3", "--"}), {{"ROLLCALL_MASTER", url}}));
}

TEST(EtcdElasticJob, OutlivesNodeZero) {
  REQUIRE_PROGRAMS("etcd");
  EtcdServers etcd;
  etcd.leader();
  const std::string url = concat("etcd://", etcd.endpoints()[0], "/jobs?run_id=one");
  const auto run = [&](const Words& options, const std::string& token = "secret") {
    return Process(command({"run", "-n", "1"}) + options + elastic_worker(),
                   {{"ROLLCALL_TOKEN", token}, {"ROLLCALL_PEER_TIMEOUT", "2s"}});
  };
  const auto node = [&](int rank) {
    return Words{"--elastic", "--master", url, "--nnodes", "2", "--node-rank", concat(rank)};
  };
  Process first = run(node(0));
  Process stayer = run(node(1));
  await_worker(stayer, 1);

  // Its supervisor freezes and its worker dies, so nobody is told, as when a host loses power.
  const pid_t leader = await_worker(first, 0);
  const pid_t supervisor =
      std::stoi(Process({"cut", "-d ", "-f4", concat("/proc/", leader, "/stat")}).await(""));
  ::kill(supervisor, SIGSTOP);
  ::kill(leader, SIGKILL);
  Process successor = run(node(0));
  EXPECT_TRUE(ends_with(run(node(0), "other"), 1, {"another token"}));
  EXPECT_TRUE(ends_with(run({"--join", url}, "other"), 1, {"another token"}));
  await_worker(successor, 0, 1);
  ::kill(supervisor, SIGCONT);
  EXPECT_TRUE(ends_with(first, 1, {"has taken its place"}));

  Process added = run({"--join", url});
  await_worker(added, 2);
  for (const Process* each : {&stayer, &successor, &added}) finish(*each);
  EXPECT_TRUE(ends_with(stayer, 0, {"rank 1 incarnation 0 has finished"}));
  EXPECT_TRUE(ends_with(successor, 0, {"rank 0 incarnation 1 has finished"}));
  EXPECT_TRUE(ends_with(added, 0));
}

}  // namespace
}  // namespace rollcall::test

#endif
