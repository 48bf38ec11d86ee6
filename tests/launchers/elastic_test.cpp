// Elastic jobs under `rollcall run`, and as the pods of an indexed Job.

#include <fstream>
#include <iomanip>

#include "launchers/elastic_jobs.h"

namespace rollcall::test {
namespace {

Words elastic_run(int workers, const Words& rest) {
  return command({"run", "--elastic", "-n", concat(workers)}) + rest;
}

Words join_run(const std::string& master, const Words& rest) {
  return command({"run", "--join", master, "-n", "1"}) + rest;
}

// The worker, after a shell has run the script.
Words worker_after(const std::string& script) {
  return {"--", "sh", "-c", concat(script, "; exec \"$0\" elastic"), worker()[0]};
}

std::string master_of(Process& run) { return run.await("rollcall status --master "); }

const Environment kQuickToLose{{"ROLLCALL_PEER_TIMEOUT", "1s"}};

// `rollcall store serve`.
struct StoreElsewhere {
  Process server{command({"store", "serve", "--listen", "127.0.0.1:0"})};
  const std::string endpoint = server.await("listening on ");
  const std::string url = concat("tcp://", endpoint, "?hosted=true");

  Words node(int rank, const Words& rest) const {
    return elastic_run(1, Words{"--master", url, "--nnodes", "2", "--node-rank", concat(rank)} + rest);
  }

  std::string keys_of_nodes() const {
    Process list(command({"store", "list", "--master", url, "rollcall.run"}));
    EXPECT_TRUE(ends_with(list, 0));
    return list.output();
  }
};

TEST(ElasticRun, RestartsOnlyTheWorkerThatFailed) {
  Process run(elastic_run(3, elastic_worker()));
  for (const int rank : {0, 1, 2}) await_worker(run, rank);
  ::kill(await_worker(run, 1), SIGKILL);
  ::kill(await_worker(run, 1, 1, 1), SIGKILL);
  await_worker(run, 1, 2, 2);
  ::kill(await_worker(run, 0), SIGKILL);
  await_worker(run, 0, 1, 1);
  finish(run);
  EXPECT_TRUE(ends_with(run, 0,
                        {"was killed by SIGKILL; restarting it (restart 1 of 3)",
                         "restarting it in 100 ms (restart 2 of 3)", "rank 2 incarnation 0 has finished"}));
  EXPECT_FALSE(has_said(run, "killing")) << run.output();
}

TEST(ElasticRun, FoundsTheJobAgainWhenAllWorkersDie) {
  Process run(elastic_run(2, elastic_worker()), kQuickToLose);
  const std::vector<pid_t> pids{await_worker(run, 0), await_worker(run, 1)};
  for (const int number : {SIGSTOP, SIGKILL}) {
    for (const pid_t pid : pids) ::kill(pid, number);
  }
  for (const int rank : {0, 1}) await_worker(run, rank, 0, 1);
  finish(run);
  EXPECT_TRUE(ends_with(run, 0));
}

TEST(ElasticRun, DoesNotWaitForAJobThatCannotBeFoundedAgain) {
  for (const int leaver : {0, 1}) {
    Process run(elastic_run(2, elastic_worker()));
    const pid_t last = await_worker(run, 1 - leaver);
    ::kill(await_worker(run, leaver), SIGUSR2);
    run.await("has left in good order");
    ::kill(last, SIGKILL);
    EXPECT_TRUE(ends_with(run, 137, {"no worker is left in the job", concat("first, rank ", 1 - leaver)}));
    EXPECT_FALSE(has_said(run, concat("rollcall: rank ", leaver))) << run.output();
  }
}

TEST(ElasticRun, DoesNotRestartAWorkerThatHasLeft) {
  Process run(elastic_run(2, elastic_worker()));
  await_worker(run, 1);
  ::kill(await_worker(run, 0), SIGUSR2);
  run.await("has left in good order");
  ::kill(await_worker(run, 1), SIGUSR1);
  EXPECT_TRUE(ends_with(run, 0, {"rank 1 incarnation 0 has finished"}));
  EXPECT_FALSE(has_said(run, "restart")) << run.output();
}

TEST(ElasticRun, DoesNotRestartAWorkerThatIsLostWhileDraining) {
  Process run(elastic_run(2, elastic_worker({"die-draining=1"})));
  for (const int rank : {0, 1}) await_worker(run, rank);
  finish(run);
  EXPECT_TRUE(ends_with(run, 137, {"SIGKILL; not restarting it, as the job is ending", "first, rank 1"}));
  EXPECT_FALSE(has_said(run, "(restart")) << run.output();
}

TEST(ElasticRun, StopsAReplacementThatIsTooLate) {
  Process run(elastic_run(2, worker_after("[ $ROLLCALL_ATTEMPT = 0 ] || { echo slow; sleep 60; }")),
              {{"ROLLCALL_REJOIN_TIMEOUT", "100ms"}});
  const pid_t survivor = await_worker(run, 0);
  ::kill(await_worker(run, 1), SIGKILL);
  run.await("[1] slow");
  ::kill(survivor, SIGUSR1);
  EXPECT_TRUE(ends_with(run, 137, {"stopping rank 1 (pid ", "the job is ending", "first, rank 1"}));
}

TEST(ElasticRun, KillsALostWorkerThoughItsHostHasNoOtherToSaySo) {
  const StoreElsewhere store;
  Process first(store.node(0, elastic_worker({"private-job"})), kQuickToLose);
  Process second(store.node(1, elastic_worker()), kQuickToLose);
  await_worker(first, 0);
  const pid_t frozen = await_worker(second, 1);
  ::kill(frozen, SIGSTOP);
  await_worker(second, 1, 1, 1);

  // The end of a job that a worker runs on the side is not the end of this one.
  finish(first);
  first.await("the private job has ended");
  ::kill(await_worker(first, 0), SIGKILL);
  ::kill(await_worker(first, 0, 1, 1), SIGUSR2);
  finish(second);
  EXPECT_TRUE(ends_with(first, 0));
  EXPECT_TRUE(
      ends_with(second, 0, {concat("pid ", frozen, "), which the job has lost"), "(restart 1 of 3)"}));
  EXPECT_FALSE(has_said(second, "restart 2")) << second.output();
}

// The job's log is deleted a moment after it has listed the loss.
TEST(ElasticRun, KillsAFrozenWorkerThatTheJobHasEndedWithout) {
  Process run(elastic_run(2, elastic_worker()),
              {{"ROLLCALL_PEER_TIMEOUT", "1s"}, {"ROLLCALL_REJOIN_TIMEOUT", "0"}});
  await_worker(run, 0);
  ::kill(await_worker(run, 1), SIGSTOP);
  finish(run);
  EXPECT_TRUE(ends_with(run, 137, {"killing rank 1", "first, rank 1"}));
  EXPECT_FALSE(has_said(run, "(restart")) << run.output();
}

// The log goes on listing the rank as lost for longer than a lost worker is given.
TEST(ElasticRun, TheLossOfAWorkerDoesNotKillItsSuccessor) {
  Process run(elastic_run(2, worker_after("[ $ROLLCALL_ATTEMPT = 0 ] || sleep 1.5")), kQuickToLose);
  await_worker(run, 0);
  ::kill(await_worker(run, 1), SIGKILL);
  await_worker(run, 1, 1, 1);
  finish(run);
  EXPECT_TRUE(ends_with(run, 0));
  EXPECT_FALSE(has_said(run, "killing")) << run.output();
}

TEST(ElasticRun, ReplacesNodeZeroWithAStoreElsewhereAndKeepsItsKeysFlat) {
  const StoreElsewhere store;
  Process stayer(store.node(1, elastic_worker()));
  std::optional<Process> replaced;
  std::string keys;
  for (int incarnation = 0; incarnation < 3; ++incarnation) {
    await_worker(replaced.emplace(store.node(0, elastic_worker())), 0, incarnation);
    await_worker(stayer, 1);
    if (incarnation == 0) keys = store.keys_of_nodes();
    if (incarnation == 2) break;
    const int number = incarnation == 0 ? SIGTERM : SIGKILL;
    replaced->signal(number);
    EXPECT_TRUE(ends_with(*replaced, 128 + number));
  }
  finish(stayer);
  finish(*replaced);
  EXPECT_TRUE(ends_with(stayer, 0, {"rank 1 incarnation 0 has finished"}));
  EXPECT_TRUE(ends_with(*replaced, 0, {"taking the place of node 0"}));

  // The next job in that store is a new one, with the same keys.
  Process next(store.node(0, {"true"}));
  EXPECT_TRUE(ends_with(Process(store.node(1, {"true"})), 0));
  EXPECT_TRUE(ends_with(next, 0));
  EXPECT_FALSE(has_said(next, "taking the place")) << next.output();
  EXPECT_EQ(store.keys_of_nodes(), keys);
}

// The last old node to go ends the job, unless a new one has entered by then. Either way the new ones meet.
TEST(ElasticRun, AllNodesMayBeReplacedAtOnce) {
  const StoreElsewhere store;
  std::list<Process> runs;
  for (int round = 0; round < 8; ++round) {
    for (const int rank : {0, 1}) {
      if (round > 0) std::prev(runs.end(), 2)->signal(SIGTERM);
      runs.emplace_back(store.node(rank, {"sh", "-c", "echo ready; exec sleep 60"}));
    }
    for (const int back : {1, 2}) std::prev(runs.end(), back)->await("ready");
    for (; runs.size() > 2; runs.pop_front()) EXPECT_TRUE(ends_with(runs.front(), 128 + SIGTERM));
  }
}

TEST(ElasticRun, AllNodesEndAlike) {
  const StoreElsewhere store;
  Process sleeper(store.node(0, {"--max-restarts", "1", "sh", "-c", "echo ready; exec sleep 60"}),
                  kQuickToLose);
  const std::string script = "trap 'exit 5' USR1; echo $ROLLCALL_ATTEMPT is up; sleep 60 & wait";
  Process failing(store.node(1, {"--max-restarts", "1", "sh", "-c", script}));
  // A node that has started no worker yet prints only the cause, without a summary.
  sleeper.await("ready");
  for (const int attempt : {0, 1}) {
    failing.await(concat(attempt, " is up"));
    failing.signal(SIGUSR1);
  }
  EXPECT_TRUE(ends_with(failing, 5));
  EXPECT_TRUE(ends_with(sleeper, 5, {"first, rank 1 (host "}));

  Process done(store.node(0, {"true"}));
  Process stopped(store.node(1, {"sh", "-c", "echo ready; exec sleep 60"}));
  stopped.await("ready");
  stopped.signal(SIGTERM);
  EXPECT_TRUE(ends_with(done, 1, {"was stopped, and no run has taken its place"}));
}

TEST(ElasticRun, GoesOnWithoutAStoreThatRanElsewhere) {
  StoreElsewhere store;
  Process run(elastic_run(1, {"--master", store.endpoint, "sh", "-c", "echo ready; read line"}),
              kQuickToLose);
  run.await("ready");
  store.server.signal(SIGKILL);
  run.await("the workers go on, though the store cannot be reached");
  run.tell("");
  EXPECT_TRUE(ends_with(run, 0));
}

TEST(ElasticRun, RefusesANodeThatDoesNotFit) {
  const ReservedPort port;
  const auto node = [&](int rank, const Words& rest, const std::string& token = "secret") {
    return Process(
        command({"run", "--master", port.endpoint(), "--nnodes", "2", "--node-rank", concat(rank)}) + rest +
            Words{"sh", "-c", "echo ready; read line || sleep 60"},
        {{"ROLLCALL_TOKEN", token}, {"ROLLCALL_PEER_TIMEOUT", "1s"}});
  };
  const Words fits{"--elastic", "-n", "1"};
  Process first = node(0, fits);
  Process second = node(1, fits);
  second.await("ready");
  EXPECT_TRUE(ends_with(node(1, fits), 1, {"--node-rank 1 was given twice"}));
  EXPECT_TRUE(ends_with(node(1, fits, "other"), 1, {"token"}));
  second.signal(SIGTERM);
  first.await("a new run with --node-rank 1 can take its place");
  EXPECT_TRUE(ends_with(node(1, {"--elastic", "-n", "2"}), 1, {"the node that it replaces had -n 1"}));
  EXPECT_TRUE(ends_with(node(1, fits + Words{"--keep-going"}), 1, {"--keep-going, but the job has"}));
  EXPECT_TRUE(ends_with(node(1, {"-n", "1"}), 1, {"has --elastic --nnodes 2"}));
  EXPECT_TRUE(ends_with(Process(command({"run", "--elastic", "-n", "1", "--master", port.endpoint(),
                                         "--nnodes", "2", "--node-rank", "1", "./absent"}),
                                {{"ROLLCALL_TOKEN", "secret"}}),
                        127));

  // None of that has harmed the job, but it cannot outlive the node that hosts its store.
  Process third = node(1, fits);
  third.await("ready");
  first.signal(SIGTERM);
  EXPECT_TRUE(ends_with(third, 143, {"node 0 (host ", "got SIGTERM"}));
}

TEST(JoinRun, AddsWorkersAndRestartsThemAsNewOnes) {
  Process run(elastic_run(2, elastic_worker()));
  for (const int rank : {0, 1}) await_worker(run, rank);
  // It finds the token by itself, and the ranks of an outer launcher are not the worker's.
  Process added(
      join_run(master_of(run), worker_after("echo \"<$RANK$ROLLCALL_RANK$WORLD_SIZE$ROLLCALL_WORLD_SIZE>\"")),
      {{"RANK", "0"}, {"WORLD_SIZE", "1"}, {"JOB_COMPLETION_INDEX", "1"}});
  ::kill(await_worker(added, 2), SIGKILL);
  await_worker(added, 3, 0, 1);
  finish(run);
  finish(added);
  EXPECT_TRUE(ends_with(added, 0, {"[+0] <>\n", "added worker 0 (", "(restart 1 of 3)"}));
  EXPECT_TRUE(ends_with(run, 0));
}

TEST(JoinRun, NeverEndsTheJobButEndsWithIt) {
  Process run(elastic_run(1, elastic_worker()), kQuickToLose);
  await_worker(run, 0);
  EXPECT_TRUE(ends_with(Process(join_run(master_of(run), {"--max-restarts", "1", "sh", "-c", "exit 4"})), 4,
                        {"has used up its restarts"}));
  Process added(join_run(master_of(run), elastic_worker()), kQuickToLose);
  await_worker(added, 1);
  run.signal(SIGTERM);
  EXPECT_TRUE(ends_with(added, 1, {"the job ", "stopping the workers"}));
}

TEST(JoinRun, ItsWorkersKeepTheStoreOpenWhenAllFoundersHaveLeft) {
  Process run(elastic_run(1, elastic_worker()));
  const pid_t founder = await_worker(run, 0);
  Process added(join_run(master_of(run), elastic_worker()));
  await_worker(added, 1);
  ::kill(founder, SIGUSR2);
  run.await("keeping the store open");
  finish(added);
  EXPECT_TRUE(ends_with(added, 0, {"rank 1 incarnation 0 has finished"}));
  EXPECT_TRUE(ends_with(run, 0));
}

TEST(JoinRun, SaysWhyItCannot) {
  const Environment brief{{"ROLLCALL_JOIN_TIMEOUT", "200ms"}};
  const ReservedPort nobody;
  EXPECT_TRUE(
      ends_with(Process(join_run(nobody.endpoint(), {"true"}), brief), 1, {"there is no job to join at"}));
  const StoreElsewhere store;
  EXPECT_TRUE(ends_with(Process(join_run(store.url, {"true"}), brief), 1, {"there is no job to join at"}));
  // This rank 0 dies while it waits for the other founder, and its announcement stays.
  Process founder(worker({"elastic"}),
                  {{"ROLLCALL_ELASTIC", "1"}, {"ROLLCALL_MASTER", store.url + "&rank=0&world_size=2"}});
  ASSERT_TRUE(ends_with(Process(command({"store", "get", "--master", store.url, "rollcall/master"})), 0));
  founder.signal(SIGKILL);
  founder.wait();
  EXPECT_TRUE(ends_with(Process(join_run(store.url, {"true"}), brief), 1, {"there is no job to join at"}));

  Process fixed(command({"run", "-n", "1"}) + worker({"hold"}));
  fixed.await("holding");
  EXPECT_TRUE(ends_with(Process(join_run(master_of(fixed), {"true"})), 1, {"it is not elastic"}));

  // No `run` is there to give out this job's token.
  Process by_hand(worker({"elastic"}),
                  {{"ROLLCALL_ELASTIC", "1"},
                   {"ROLLCALL_MASTER", concat("tcp://", nobody.endpoint(), "?rank=0&world_size=1")},
                   {"ROLLCALL_TOKEN", "secret"}});
  await_worker(by_hand, 0);
  EXPECT_TRUE(ends_with(Process(join_run(nobody.endpoint(), {"true"}), {{"ROLLCALL_TOKEN", "other"}}), 1,
                        {"cannot join the job at", "token"}));
  Process added(join_run(nobody.endpoint(), elastic_worker()), {{"ROLLCALL_TOKEN", "secret"}});
  await_worker(added, 1);
  finish(added);
  finish(by_hand);
  EXPECT_TRUE(ends_with(added, 0));
}

class ElasticHosts : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_NETWORK();
    network.emplace(4);
  }

  std::optional<Network> network;
};

TEST_F(ElasticHosts, AHostThatIsCutOffIsReplacedByAnother) {
  const auto node = [&](int host, int rank) {
    const Words place{"--master", "host0:29500", "--nnodes", "2", "--node-rank", concat(rank)};
    return Process(network->on(host, elastic_run(1 + rank, place + elastic_worker())),
                   {{"ROLLCALL_TOKEN", "secret"}, {"ROLLCALL_PEER_TIMEOUT", "1s"}});
  };
  Process first = node(0, 0);
  Process cut_off = node(1, 1);
  await_worker(first, 0);
  for (const int rank : {1, 2}) await_worker(cut_off, rank);
  network->isolate(1);
  Process successor = node(2, 1);
  for (const int rank : {1, 2}) await_worker(successor, rank, 1);
  EXPECT_TRUE(ends_with(cut_off, 1, {"node 0 is lost"}));
  finish(first);
  finish(successor);
  EXPECT_TRUE(ends_with(first, 0, {"rank 0 incarnation 0 has finished"}));
  EXPECT_TRUE(ends_with(successor, 0, {"taking the place of node 1", " at " + Network::address(2)}));
}

// The variables of a pod: those that the manifest gives a value, and the two that Kubernetes fills in.
Environment pod_variables(int index) {
  Environment variables{{"JOB_COMPLETION_INDEX", concat(index)}, {"ROLLCALL_TOKEN", "secret"}};
  std::ifstream manifest(ROLLCALL_KUBERNETES_MANIFEST);
  std::string name;
  for (std::string word; manifest >> word;) {
    if (word == "name:") manifest >> name;
    if (word == "value:") manifest >> std::quoted(variables[name]);
  }
  return variables;
}

TEST_F(ElasticHosts, ARestartedPodRejoinsFromAnotherAddress) {
  const Words serve = command({"store", "serve", "--listen", "0.0.0.0:29500"});
  const Process store(network->on(3, serve), {{"ROLLCALL_TOKEN", "secret"}});
  for (const int host : {0, 1, 2}) network->set_names(host, Network::address(3) + " trainer-store");
  std::vector<std::optional<Process>> pods(4);
  const auto start = [&](int index, int host) -> Process& {
    return pods[index].emplace(network->on(host, worker({"elastic"})), pod_variables(index));
  };
  for (const int index : {0, 1, 2, 3}) start(index, index % 2);
  for (const int index : {0, 1, 2, 3}) await_worker(*pods[index], index);
  for (const int index : {2, 0}) await_worker(start(index, 2), index, 1);
  for (const auto& pod : pods) finish(*pod);
  for (auto& pod : pods) EXPECT_TRUE(ends_with(*pod, 0, {"has finished"}));
}

}  // namespace
}  // namespace rollcall::test
