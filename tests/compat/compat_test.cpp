// The release's variables, flags, output for programs and stored data, used as its users' scripts use them.
#include <gmock/gmock.h>
#include <rollcall/store.h>

#include <csignal>
#include <deque>
#include <fstream>

#include "support/command.h"
#include "support/requirements.h"

namespace rollcall::test {
namespace {

using testing::ContainsRegex;

const std::filesystem::path kData = ROLLCALL_COMPAT_DATA;

Words program_in_mode(const std::string& mode) { return {built_program("compat_calls"), mode}; }

TEST(Released, EveryNameOfCallsWorks) {
  EXPECT_TRUE(ends_with(Process(command({"run", "-n", "2", "--", built_program("compat_calls")})), 0,
                        {"[0] every name works", "[1] every name works"}));
}

TEST(Released, EveryNameOfStoresWorks) {
  EXPECT_TRUE(ends_with(Process({built_program("compat_stores")}), 0, {"every name works"}));
}

TEST(Released, VariablesPlaceAWorker) {
  const ReservedPort port;
  std::deque<Process> workers;
  for (const std::string rank : {"0", "1"}) {
    workers.emplace_back(program_in_mode("describe"), Environment{{"ROLLCALL_NAME", "node" + rank},
                                                                  {"ROLLCALL_RANK", rank},
                                                                  {"ROLLCALL_WORLD_SIZE", "2"},
                                                                  {"ROLLCALL_MASTER", port.endpoint()},
                                                                  {"ROLLCALL_RUN_ID", "run"},
                                                                  {"ROLLCALL_TOKEN", "secret"},
                                                                  {"ROLLCALL_HOST_ID", "host" + rank},
                                                                  {"ROLLCALL_INTERFACE", "lo"},
                                                                  {"ROLLCALL_WORKER_ENDPOINT", "127.0.0.2:0"},
                                                                  {"ROLLCALL_ADVERTISE", "127.0.0.2:0"},
                                                                  {"ROLLCALL_TRANSPORT", "tcp"},
                                                                  {"ROLLCALL_LOG", "info"}});
  }
  EXPECT_TRUE(ends_with(workers[0], 0, {"node0 is 0 of 2", "on 2 hosts over tcp at 127.0.0.2", "[info]"}));
  EXPECT_TRUE(ends_with(workers[1], 0, {"node1 is 1 of 2"}));
}

TEST(Released, EachLimitIsStillRead) {
  const Environment limits{{"ROLLCALL_JOIN_TIMEOUT", "10m"},         {"ROLLCALL_PEER_TIMEOUT", "2.5s"},
                           {"ROLLCALL_SINGLE_COPY", "off"},          {"ROLLCALL_HANDLER_THREADS", "2"},
                           {"ROLLCALL_MAX_BLOCKED_THREADS", "2"},    {"ROLLCALL_WINDOW_BYTES", "1MiB"},
                           {"ROLLCALL_MAX_CALL_BYTES", "1GiB"},      {"ROLLCALL_STORE_KEY_LIMIT", "1KiB"},
                           {"ROLLCALL_STORE_VALUE_LIMIT", "9999"},   {"ROLLCALL_HANDSHAKE_BYTES", "8KiB"},
                           {"ROLLCALL_HANDSHAKE_TIMEOUT", "5000ms"}, {"FLAGS_stop_check_timeout", "60"}};
  EXPECT_TRUE(ends_with(Process(program_in_mode("describe"), limits), 0, {"worker0 is 0 of 1 by none"}));
  for (const auto& [name, value] : limits) {
    EXPECT_TRUE(
        ends_with(Process(program_in_mode("describe"), {{name, "wrong"}}), 1, {"invalid_argument", name}));
  }
}

TEST(Released, LaunchersAreRecognised) {
  const ReservedPort port;
  const std::map<std::string, Environment> launchers{
      {"rollcall", {{"ROLLCALL_ATTEMPT", "0"}, {"ROLLCALL_RANK", "0"}, {"ROLLCALL_WORLD_SIZE", "1"}}},
      {"torchrun", {{"RANK", "0"}, {"WORLD_SIZE", "1"}, {"TORCHELASTIC_RUN_ID", "id"}}},
      {"env", {{"RANK", "0"}, {"WORLD_SIZE", "1"}}},
      {"paddle",
       {{"PADDLE_TRAINER_ID", "0"},
        {"PADDLE_TRAINERS_NUM", "1"},
        {"PADDLE_MASTER_ENDPOINT", port.endpoint()},
        {"PADDLE_WORKER_ENDPOINT", "127.0.0.1:0"}}},
      {"openmpi", {{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "1"}}},
      {"mpich", {{"PMI_RANK", "0"}, {"PMI_SIZE", "1"}}},
      {"slurm", {{"SLURM_PROCID", "0"}, {"SLURM_STEP_NODELIST", "localhost"}, {"SLURM_STEP_NUM_TASKS", "1"}}},
      {"kubernetes", {{"JOB_COMPLETION_INDEX", "0"}, {"ROLLCALL_WORLD_SIZE", "1"}}}};
  for (auto [launcher, variables] : launchers) {
    variables.insert({{"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", std::to_string(port.port())}});
    EXPECT_TRUE(ends_with(Process(program_in_mode("describe"), variables), 0, {"0 of 1 by " + launcher}));
  }
}

TEST(Released, RunTakesItsFlagsAndSetsItsVariables) {
  const ReservedPort port;
  const std::string script =
      "echo $ROLLCALL_RANK $RANK $ROLLCALL_WORLD_SIZE $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE "
      "$ROLLCALL_ATTEMPT $ROLLCALL_TOKEN ${ROLLCALL_MASTER:+master} ${ROLLCALL_REPORT_SOCKET:+socket}";
  std::deque<Process> nodes;
  for (const std::string node : {"0", "1"}) {
    nodes.emplace_back(run_script({"-n", "1", "--nnodes", "2", "--node-rank", node, "--master",
                                   port.endpoint(), "--keep-going", "--grace", "5s"},
                                  script),
                       Environment{{"ROLLCALL_TOKEN", "secret"}});
  }
  EXPECT_TRUE(ends_with(nodes[0], 0, {"[0] 0 0 2 2 0 1 0 secret master socket"}));
  EXPECT_TRUE(ends_with(nodes[1], 0, {"[1] 1 1 2 2 0 1 0 secret master socket"}));
  EXPECT_TRUE(ends_with(Process(run_script({"-n", "1", "--max-restarts", "1", "--no-prefix"},
                                           "echo try $ROLLCALL_ATTEMPT; exit 3")),
                        3, {"\ntry 1\n"}));
  EXPECT_TRUE(ends_with(Process(command({"run", "-n", "1", "--", "/no/such/program"})), 127));
  EXPECT_TRUE(ends_with(Process(command({"run"})), 2));
  EXPECT_TRUE(ends_with(Process(command({"--version"})), 0, {"rollcall "}));
}

TEST(Released, StoreTakesItsFlags) {
  Process server(command({"store", "serve", "--listen", "127.0.0.1:0"}));
  const std::string master = server.await("listening on ");
  const auto output_of = [&](Words words) {
    words.insert(words.begin(), "store");
    words.insert(words.end(), {"--master", master, "--timeout", "30s"});
    Process client(command(words));
    EXPECT_EQ(client.wait(), 0);
    return client.output();
  };
  EXPECT_EQ(output_of({"set", "colour", "red"}), "");
  EXPECT_EQ(output_of({"get", "colour"}), "red\n");
  EXPECT_EQ(output_of({"get", "colour", "--raw"}), "red");
  EXPECT_EQ(output_of({"list", "col"}), "colour\n");
  server.signal(SIGTERM);
  EXPECT_EQ(server.wait(), 0);
}

// Rank 0 has had one call answered by rank 1, and has another in flight. Rank 1 is in a barrier.
class ReleasedJob : public testing::Test {
 protected:
  ReleasedJob() {
    for (const std::string rank : {"0", "1"}) {
      workers.emplace_back(program_in_mode("serve"), Environment{{"ROLLCALL_RANK", rank},
                                                                 {"ROLLCALL_WORLD_SIZE", "2"},
                                                                 {"ROLLCALL_MASTER", port.endpoint()}});
    }
    callee = workers[0].await("serving at ");
  }

  void TearDown() override {
    workers[0].tell("");
    for (Process& worker : workers) EXPECT_TRUE(ends_with(worker, 0));
  }

  ReservedPort port;
  std::deque<Process> workers;
  std::string callee;
};

TEST_F(ReleasedJob, StatusKeepsItsJsonFields) {
  Process watch(command({"status", "--master", port.endpoint(), "--json", "--all", "--watch", "--interval",
                         "50ms", "--timeout", "20s"}));
  watch.await(R"("state":"in_barrier")");
  const std::string output = watch.output();
  for (const std::string text : {"run", "note", "kind", "function", "text", "name", "state", "address",
                                 "host", "problem", "transport", "oldest_function", "stage"}) {
    EXPECT_THAT(output, ContainsRegex('"' + text + "\":\""));
  }
  for (const std::string number :
       {"longest", "rank", "time_in_state", "pid", "calls", "running", "errors", "argument_bytes",
        "result_bytes", "p50", "p99", "in_flight", "oldest_age", "peer", "age"}) {
    EXPECT_THAT(output, ContainsRegex('"' + number + "\":[0-9]"));
  }
  for (const std::string list :
       {"waits", "causes", "workers", "waiters", "awaited", "ranks", "functions", "peers", "oldest_calls"}) {
    EXPECT_THAT(output, ContainsRegex('"' + list + "\":\\["));
  }
  for (const char* pair : {R"("version":1,)", R"("kind":"barrier")", R"("kind":"call")", R"("stage":"sent")",
                           R"("state":"running")", R"("transport":"shm")"}) {
    EXPECT_THAT(output, testing::HasSubstr(pair));
  }
}

TEST_F(ReleasedJob, StatusKeepsItsMetrics) {
  const std::string caller = R"({rank="0",worker="worker0")";
  const std::string function = R"({rank="1",worker="worker1",function="add")";
  EXPECT_TRUE(ends_with(
      Process(command({"status", "--worker", callee, "--prometheus", "--timeout", "20s"})), 0,
      {"rollcall_world_size 2\n", "rollcall_worker_up" + caller + "} 1\n",
       "rollcall_worker_state" + caller + R"(,state="running"} 1)", "rollcall_worker_state_seconds" + caller,
       "rollcall_calls_total" + function + "} 1\n", "rollcall_calls_running" + function + "} 0\n",
       "rollcall_call_errors_total" + function + "} 0\n",
       "rollcall_argument_bytes_total" + function + "} 8\n",
       "rollcall_result_bytes_total" + function + "} 4\n",
       "rollcall_handler_seconds" + function + R"(,quantile="0.5"})",
       "rollcall_handler_seconds" + function + R"(,quantile="0.99"})",
       "rollcall_peer_calls_total" + caller + R"(,peer="1"} 2)",
       "rollcall_peer_errors_total" + caller + R"(,peer="1"} 0)",
       "rollcall_peer_calls_in_flight" + caller + R"(,peer="1"} 1)",
       "rollcall_peer_oldest_call_seconds" + caller + R"(,peer="1"} )"}));
}

TEST_F(ReleasedJob, AStockClientWithTheReleasedSchemasIsServed) {
  EXPECT_TRUE(ends_with(Process({built_program("released_client"), "call", callee}), 0,
                        {"met worker1\nadd gave 42\nfail gave code 5\nrank 1 of 2\n"}));
}

TEST(Released, TheBytesOfAStoreClientGetTheSameReplies) {
  TcpStore server({.endpoint = "127.0.0.1:0", .is_master = true});
  Process client(
      {built_program("released_client"), "replay", server.endpoint(), kData / "store-client-v1.bin"});
  EXPECT_EQ(client.wait(), 0);
  EXPECT_EQ(client.output(),
            "ROLLCALL 0\nset done 0\nset done 0\nset done 0\nget done red\nget done one two\nwait done 0\n"
            "missing done 0\nmissing done 0 #1\nadd done 40\nadd done 42\ncompareSet done 0\n"
            "compareSet unchanged 0 me\nappend done 0\nlist done 0 a/1 a/2\ncount done 2\nerase done "
            "1\nerase done 1\n");
  EXPECT_EQ(server.multi_get({"colour", "count", "owner"}), (Store::Values{"reddish", "42", "me"}));
}

TEST(Released, AnAddressFileLeadsToItsStore) {
  std::string magic, version, address, nonce;
  std::ifstream(kData / "address-file-v1.txt") >> magic >> version >> address >> nonce;
  TcpStore server({.endpoint = "127.0.0.1:0", .is_master = true});
  server.multi_set({nonce, nonce + "/colour"}, {"", "red"});
  const TemporaryFolder folder;
  const std::string path = folder.path() / "job";
  std::ofstream(path) << magic << ' ' << version << ' ' << server.endpoint() << ' ' << nonce << '\n';
  EXPECT_TRUE(
      ends_with(Process(command({"store", "get", "colour", "--master", "file://" + path})), 0, {"red"}));

  // One that a killed job left behind is replaced.
  std::filesystem::copy_file(kData / "address-file-v1.txt", folder.path() / "stale");
  const Environment stale{{"ROLLCALL_MASTER", "file://" + (folder.path() / "stale").string()},
                          {"ROLLCALL_INTERFACE", "lo"}};
  EXPECT_TRUE(ends_with(Process(program_in_mode("describe"), stale), 0, {"0 of 1"}));
}

TEST(Released, ACheckpointResumesToTheSameAccuracy) {
  REQUIRE_PROGRAMS(built_program("parameter_server"))
  if (!std::filesystem::exists("/usr/share/datasets/fashion-mnist") && !everything_is_required()) {
    GTEST_SKIP() << "Debian's dataset-fashion-mnist is not installed";
  }
  const TemporaryFolder folder;
  const std::string checkpoint = folder.path() / "model.bin";
  std::filesystem::copy_file(kData / "checkpoint-v1.bin", checkpoint);
  Process job(
      command({"run", "-n", "3", "--", built_program("parameter_server"), "--checkpoint", checkpoint}));
  job.wait(Duration(110));
  EXPECT_TRUE(ends_with(job, 0, {"resuming at step", "test accuracy 83.79%"}));
}

}  // namespace
}  // namespace rollcall::test
