// `rollcall status`, on jobs of real processes.

#include <rollcall/store.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/text.h"
#include "net/socket.h"
#include "status/scripted_job.h"
#include "support/command.h"
#include "support/network.h"
#include "support/requirements.h"

namespace rollcall::test {
namespace {

TEST(Status, FollowsAChainOfWaitsToItsEnd) {
  Process run(run_scripts({}, {"add:1 relay:1", "shutdown", "barrier", "barrier", "hang"}));
  const std::string master = master_of(run);
  EXPECT_TRUE(shows(
      {"--master", master},
      {"'worker0' (rank 0) waits for 'worker1' (rank 1) to answer 'relay'",
       "'worker1' (rank 1) waits for 'worker2' (rank 2) to answer 'block'",
       "ranks 2-3 wait for ranks 0, 4 in a barrier", "'worker1' (rank 1) waits for ranks 0, 4 in shutdown()",
       "Where the waits end\n  'worker2' (rank 2)  in the handler of 'block' for ",
       "called by 'worker1' (rank 1)\n  'worker4' (rank 4)  in the application's own code",
       "2 in_barrier, 2 running, 1 shutting_down", run.await("worker3 is at "), "shm",
       "100    0        1       400 B      396 B", "running  from 'worker0' (rank 0)"}));
  Process once(command({"status", "--master", master}));
  ASSERT_TRUE(ends_with(once, 0));
  EXPECT_TRUE(once.output().starts_with("Who is waiting for whom\n")) << once.output();
}

TEST(Status, NamesWhoIsMissingFromACollective) {
  Process run(run_scripts({}, {"all_reduce", "all_reduce", "hang"}));
  EXPECT_TRUE(shows({"--master", master_of(run)},
                    {"'worker0' (rank 0) waits for 'worker2' (rank 2) in a collective",
                     "'worker1' (rank 1) waits for 'worker0' (rank 0) in a collective",
                     "Where the waits end\n  'worker2' (rank 2)  in the application's own code"}));
}

TEST(Status, TellsTheQueueOfAnObjectFromItsHandler) {
  Process run(run_scripts({}, {"queue:1", "hang"}));
  EXPECT_TRUE(shows({"--master", master_of(run)}, {"in the handler of 'rollcall.object.Slow.work' for ",
                                                   "; 46 more calls are queued", "QUEUE P50"}));
  const std::string labels = R"({rank="1",worker="worker1",function="rollcall.object.Slow.work")";
  EXPECT_TRUE(
      shows({"--master", master_of(run), "--prometheus"},
            {"\nrollcall_calls_running" + labels + "} 1\n", "\nrollcall_calls_queued" + labels + "} 46\n",
             "\nrollcall_handler_duration_seconds_bucket" + labels + ",le=\"0.03\"} 0\n",
             "\nrollcall_handler_duration_seconds_count" + labels + "} 3\n"}));
}

TEST(Status, PrintsACircleOfWaits) {
  Process run(run_scripts({}, {"bounce:1", "shutdown"}));
  EXPECT_TRUE(shows({"--master", master_of(run)},
                    {"Where the waits end\n  ranks 0-1  in a circle",
                     "'worker0' (rank 0) waits for 'worker1' (rank 1) to answer "
                     "'rollcall.object.Slow.bounce', which waits for 'worker0' (rank 0) to answer"}));
  EXPECT_TRUE(shows({"--master", master_of(run), "--json"}, {R"("causes":[{"ranks":[0,1],)", "in a circle"}));
}

TEST(Status, PrintsACircleThroughAHandler) {
  Process run(run_scripts({}, {"gather:1", "barrier"}));
  EXPECT_TRUE(shows({"--master", master_of(run)},
                    {"in a circle", "(rank 1) to answer 'gather', which waits for 'worker0'"}));
}

TEST(Status, SeesNoCircleInAServerThatWaitsInShutdown) {
  for (const char* caller : {"relay:1", "post:1 shutdown"}) {
    Process run(run_scripts({}, {caller, "shutdown", "shutdown"}));
    const Words look{"status", "--master", master_of(run), "--json"};
    for (double age = 0; age < 1.2;) {
      Process status(command(look));
      status.wait();
      const std::string json = status.output();
      ASSERT_EQ(json.find("in a circle"), std::string::npos) << json;
      const std::string_view field = R"("time_running":)";
      if (const std::size_t at = json.rfind(field); at != std::string::npos)
        age = std::stod(json.substr(at + field.size()));
    }
  }
}

TEST(Log, NamesEverybodyWhoIsLateForShutdown) {
  Process run(run_scripts({}, {"hang", "shutdown", "hang"}));
  EXPECT_TRUE(run.await("in shutdown() for ").starts_with("ranks 0, 2 ('worker0', 'worker2')"))
      << run.output();
}

TEST(Log, TellsAProcessThatIsAloneHowToStartAJob) {
  Process alone({built_program("status_worker"), "block:1"});
  EXPECT_TRUE(alone.await("start it with ").starts_with("`rollcall run -n 2"));
}

TEST(Status, ShowsAStreamAndWhoHoldsItUp) {
  Process run(run_scripts({}, {"read:1", "hang"}));
  const std::string master = master_of(run);
  EXPECT_TRUE(shows({"--master", master},
                    {"'worker0' (rank 0) waits for 'worker1' (rank 1) to send a stream's next item",
                     "'worker1' (rank 1)  producing the next item of the stream of 'episodes'",
                     "worker0  episodes  3      producer   from 'worker1' (rank 1)",
                     "worker1  episodes  3      producer   to 'worker0' (rank 0)"}));
  EXPECT_TRUE(
      shows({"--master", master, "--json"},
            {R"("open_streams":1,"oldest_streams":[{"function":"episodes","peer":0,"is_producer":true,)"}));
  EXPECT_TRUE(shows({"--master", master, "--prometheus"},
                    {"rollcall_open_streams{rank=\"1\",worker=\"worker1\"} 1\n"}));
}

TEST(Status, NamesWhoWaitsInRegroup) {
  Process run(run_scripts({}, {"regroup", "regroup", "hang"}));
  EXPECT_TRUE(shows({"--master", master_of(run)},
                    {"for 'worker2' (rank 2) in regroup()",
                     "Where the waits end\n  'worker2' (rank 2)  in the application's own code"}));
  EXPECT_TRUE(shows({"--master", master_of(run), "--prometheus"},
                    {"regrouping_threads{rank=\"0\",worker=\"worker0\"} 1\n",
                     "regrouping_threads{rank=\"1\",worker=\"worker1\"} 1\n",
                     "regrouping_threads{rank=\"2\",worker=\"worker2\"} 0\n"}));
}

TEST(Status, FollowsAnElasticJobThroughTheLossAndReturnOfRankZero) {
  const TcpStore store({.endpoint = "127.0.0.1:0", .is_master = true});
  ScriptedJob job(2, {{"ROLLCALL_MASTER", concat("tcp://", store.endpoint(), "?hosted=true&run_id=one")},
                      {"ROLLCALL_ELASTIC", "1"}});
  Process& first = job.start(0, "hang");
  const std::string survivor = job.start(1, "shutdown").await(" is at ");
  const std::vector<Words> ways{{"--master", store.endpoint()}, {"--worker", survivor}};
  EXPECT_TRUE(shows(ways[0], {"leader        'worker0' (rank 0)\n  empty places  none\n", "1 running"}));

  first.await(" is at ");
  first.signal(SIGKILL);
  for (const Words& way : ways) {
    EXPECT_TRUE(shows(way, {"leader        'worker1' (rank 1)\n  empty places  'worker0' (rank 0)\n",
                            "1 lost, 1 shutting_down"}));
  }
  EXPECT_TRUE(shows(ways[0], {"'worker1' (rank 1) waits for 'worker0' (rank 0) in shutdown()",
                              "'worker0' (rank 0)  lost, and not replaced yet"}));

  const std::string replacement = job.start(0, "hang").await(" is at ");
  job.start(4, "leave hang");
  EXPECT_TRUE(shows(ways[0], {"1 left"}));
  const std::string added = job.start(6, "await:4").await(" is at ");
  for (const Words& way : ways) {
    EXPECT_TRUE(
        shows(way, {"leader        'worker1' (rank 1)\n  empty places  'worker4' (rank 4)\n",
                    ": 1 left, 2 running, 1 shutting_down\n", "0     worker0  1            " + replacement,
                    "6     worker6  0            " + added,
                    "'worker6' (rank 6) waits for 'worker4' (rank 4) in wait_for_worker()"}));
  }
  EXPECT_TRUE(shows({"--master", store.endpoint(), "--prometheus"},
                    {"\nrollcall_world_size 7\n", "\nrollcall_empty_places 1\n",
                     "worker_is_leader{rank=\"1\",worker=\"worker1\"} 1\n",
                     "worker_incarnation{rank=\"0\",worker=\"worker0\"} 1\n"}));
  EXPECT_TRUE(
      shows({"--master", store.endpoint(), "--json"},
            {R"("elastic":true,"leader":1,"empty_places":[4])", R"({"rank":2,"name":"","state":"unused")",
             R"("incarnation":1,"open_streams":0,"oldest_streams":[],"called":[]},{"rank":1,)"}));
}

TEST(Status, NamesThoseWhoHaveNotJoined) {
  const TcpStore store({.endpoint = "127.0.0.1:0", .is_master = true});
  ScriptedJob job(5, {{"ROLLCALL_MASTER", concat("tcp://", store.endpoint(), "?hosted=true")}});
  const Process& third = job.start(3, "hang");
  EXPECT_TRUE(shows({"--master", store.endpoint()}, {"rank 0 has not called init_rpc"}));
  job.start(0, "hang");
  job.start(1, "hang");
  EXPECT_TRUE(shows({"--master", store.endpoint()},
                    {"ranks 0-1, 3 wait for ranks 2, 4 to join", "2 absent, 3 joining",
                     "ranks 2, 4  not joined", concat(' ', third.pid(), ' ')}));
}

TEST(Status, TellsFrozenFromDeadAndLost) {
  ScriptedJob job(4);
  Process& master = job.start(0, "shutdown");
  Process& frozen = job.start(1, "hang");
  Process& killed = job.start(2, "hang");
  Process& leaving = job.start(3, "shutdown");
  EXPECT_TRUE(shows({"--master", job.master()}, {"2 running, 2 shutting_down"}));
  frozen.signal(SIGSTOP);
  leaving.signal(SIGSTOP);
  killed.signal(SIGKILL);
  // Rank 3 is frozen too, but has arrived.
  const Words look{"--master", job.master(), "--timeout", "500ms"};
  EXPECT_TRUE(shows(look, {"'worker0' (rank 0) waits for 'worker1' (rank 1) in shutdown()",
                           "no answer: frozen", "1 lost, 1 shutting_down, 2 silent", "it has died"}));

  frozen.signal(SIGCONT);
  master.signal(SIGSTOP);
  EXPECT_TRUE(ends_with(Process(command({"status", "--master", job.master(), "--timeout", "300ms"})), 1,
                        {"rank 0 is frozen or dead", "--worker"}));
  const Words aside{"--worker", frozen.await(" is at "), "--timeout", "500ms"};
  EXPECT_TRUE(shows(aside, {"1 lost, 1 running, 2 silent"}));
}

TEST(Status, PicksOneOfSeveralJobsAndShowsThatOneIsDead) {
  const TcpStore store({.endpoint = "127.0.0.1:0", .is_master = true});
  const std::string url = concat("tcp://", store.endpoint(), "?hosted=true&run_id=");
  ScriptedJob one(1, {{"ROLLCALL_MASTER", url + "one"}});
  ScriptedJob two(1, {{"ROLLCALL_MASTER", url + "two"}});
  one.start(0, "hang").await(" is at ");
  Process& killed = two.start(0, "hang");
  killed.await(" is at ");
  killed.signal(SIGKILL);
  EXPECT_TRUE(shows({"--master", url + "one"}, {"  nobody\n", "Workers of 'one': 1 running"}));
  EXPECT_TRUE(shows({}, {"Workers of 'two': 1 dead"}, {{"ROLLCALL_MASTER", url + "two"}}));
  EXPECT_TRUE(ends_with(Process(command({"status", "--master", store.endpoint()})), 2,
                        {"several jobs", "'one', 'two'"}));
  EXPECT_TRUE(ends_with(Process(command({"status", "--master", url + "six"})), 2, {"names none"}));
}

TEST(Status, ShowsTheLatestAttempt) {
  Process run(run_scripts({"--max-restarts", "1"}, {"hang", "fail hang"}));
  EXPECT_TRUE(shows({"--master", master_of(run)}, {"2 running", run.await("attempt 1: worker1 is at ")}));
}

TEST(Status, CutsLongTablesShortButKeepsTheOddOneOut) {
  Words scripts(23, "barrier");
  scripts.back() = "hang";
  Process run(run_scripts({}, scripts));
  EXPECT_TRUE(shows({"--master", master_of(run)}, {"22 in_barrier", "TRANSPORT\n  22 ", "and 3 more"}));
  EXPECT_TRUE(shows({"--master", master_of(run), "--all"}, {"TRANSPORT\n  0 ", "\n  21 ", "\n  22 "}));
}

TEST(Status, WatchesUntilTheJobEnds) {
  ScriptedJob job(2);
  Process& master = job.start(0, "pause shutdown");
  Process& other = job.start(1, "pause shutdown");
  master.await(" is at ");
  Process watch(
      command({"status", "--master", job.master(), "--watch", "--interval", "20ms", "--timeout", "1"}));
  watch.await("2 running");
  other.tell("");
  watch.await("'worker1' (rank 1) waits for 'worker0' (rank 0) in shutdown()");
  master.signal(SIGSTOP);
  watch.await("the list of workers is an earlier one");
  watch.await("'worker0' (rank 0)  no answer");
  master.signal(SIGCONT);
  master.tell("");
  EXPECT_TRUE(ends_with(watch, 0, {"the job has ended"}));
}

TEST(Status, PrintsForPrograms) {
  Process run(run_scripts({}, {"add:1 block:1", "hang"}));
  const std::string labels = R"({rank="1",worker="worker1",function="add \"one\"\\\\x0a")";
  EXPECT_TRUE(
      shows({"--master", master_of(run), "--prometheus"},
            {"\nrollcall_world_size 2\n", "# TYPE rollcall_calls_total counter\n",
             "\nrollcall_calls_total" + labels + "} 100\n", "\nrollcall_call_errors_total" + labels + "} 1\n",
             "\nrollcall_handler_seconds" + labels + ",quantile=\"0.99\"} ",
             "\nrollcall_calls_running{rank=\"1\",worker=\"worker1\",function=\"block\"} 1\n",
             "\nrollcall_peer_calls_in_flight{rank=\"0\",worker=\"worker0\",peer=\"1\"} 1\n"}));
  REQUIRE_PROGRAMS("python3");
  Process json(command({"status", "--master", master_of(run), "--json"}));
  ASSERT_TRUE(ends_with(json, 0));
  const std::string script = R"(
import json, sys
job = json.loads(sys.argv[1])
wait, add = job["waits"][0], job["workers"][1]["functions"][0]
print(job["version"], wait["kind"], wait["waiters"], wait["awaited"], wait["function"], job["causes"][0]["ranks"])
print(add["name"], add["calls"], add["errors"], 0 < add["p50"] <= add["p99"], job["workers"][0]["state"]))";
  EXPECT_TRUE(ends_with(Process({"python3", "-c", script, json.output()}), 0,
                        {"1 call [0] [1] block [1]\n", "add \"one\"\\\\x0a 100 1 True running\n"}));
}

TEST(Status, NeedsTheTokenOfAJobThatWasStartedByHand) {
  const Environment secret{{"ROLLCALL_TOKEN", "sesame"}};
  ScriptedJob job(1, secret);
  const std::string worker = job.start(0, "hang").await(" is at ");
  for (const Words& way : {Words{"--master", job.master()}, Words{"--worker", worker}}) {
    EXPECT_TRUE(shows(way, {"1 running"}, secret));
    EXPECT_TRUE(ends_with(Process(command({"status", way[0], way[1]})), 1, {"token"}));
  }
}

// The bytes that a job's token server gives to a process of this user, up to the end.
int bytes_from_token_server(const std::string& master, uid_t user) {
  const detail::Address server = detail::unix_address(concat("rollcall-job-v1-", ::geteuid(), '-', master));
  const pid_t child = ::fork();
  if (child == 0) {
    const int socket = ::setresuid(user, user, user) == 0 ? ::socket(AF_UNIX, SOCK_STREAM, 0) : -1;
    std::array<char, 100> bytes{};
    const bool connected = ::connect(socket, server.get(), server.length) == 0;
    ::_exit(connected ? static_cast<int>(::recv(socket, bytes.data(), bytes.size(), MSG_WAITALL)) : 255);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  return WEXITSTATUS(status);
}

TEST(Status, GetsTheTokenFromRunWhichGivesItToNobodyElse) {
  Process run(run_scripts({}, {"hang"}), {{"ROLLCALL_TOKEN", "sesame"}, {"ROLLCALL_LOG", "debug"}});
  const std::string master = master_of(run);
  EXPECT_TRUE(shows({"--master", "localhost" + master.substr(master.find(':'))}, {"1 running"},
                    {{"ROLLCALL_TOKEN", "another job's"}}));
  EXPECT_EQ(run.output().find("sesame"), std::string::npos);
  EXPECT_EQ(bytes_from_token_server(master, ::geteuid()), 7);
  if (::geteuid() != 0) GTEST_SKIP() << "only root can be another user";
  EXPECT_EQ(bytes_from_token_server(master, 65534), 0);
}

// In a network namespace of its own, where no other test's job can be seen.
TEST(Status, FindsItsUsersOnlyJob) {
  REQUIRE_NETWORK();
  Network network(1);
  const Words look = network.on(0, command({"status"}));
  EXPECT_TRUE(ends_with(Process(look), 2, {"no job is running"}));
  Process first(network.on(0, run_scripts({}, {"hang"})));
  const std::string address = first.await(" is at ");
  EXPECT_TRUE(ends_with(Process(look), 0, {address}));
  Process second(network.on(0, run_scripts({}, {"hang"})));
  const Words both{master_of(first), master_of(second)};
  EXPECT_TRUE(ends_with(Process(look), 2, both));
}

TEST(Status, RefusesBadArguments) {
  const auto status = [](Words words) {
    words.insert(words.begin(), "status");
    return Process(command(words));
  };
  EXPECT_TRUE(ends_with(status({"--master", "nowhere"}), 2, {"--master", "nowhere"}));
  EXPECT_TRUE(ends_with(status({"--worker", "127.0.0.1:1", "--timeout", "soon"}), 2, {"--timeout"}));
  EXPECT_TRUE(ends_with(status({"--watch", "--interval", "0"}), 2, {"--interval"}));
  EXPECT_TRUE(ends_with(status({"--worker", "127.0.0.1:1", "--listen", "70000"}), 2, {"--listen"}));
  EXPECT_TRUE(ends_with(status({"--json", "--prometheus"}), 2, {"excludes"}));
  const ReservedPort closed;
  EXPECT_TRUE(ends_with(status({"--worker", closed.endpoint()}), 1, {closed.endpoint(), "refused"}));
}

}  // namespace
}  // namespace rollcall::test
