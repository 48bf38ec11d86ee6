// `rollcall run` on one host, with shell scripts for workers.

#include <poll.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/text.h"
#include "net/socket.h"
#include "support/command.h"

namespace rollcall::test {
namespace {

using detail::concat;

// In a script, `signal KEY` and `await KEY` order the workers' steps through the job's store.
std::string with_steps(const std::string& script) {
  const std::string store = concat('\'', built_program("rollcall"), "' store ");
  return concat("signal() { ", store, "set $1 x; }; await() { ", store, "get --timeout 30 $1 >/dev/null; }; ",
                script);
}

// The first line is the command's own, and says how to look into the job.
std::string after_first_line(const Process& run) {
  const std::string output = run.output();
  return output.substr(output.find('\n') + 1);
}

/// A process that a script has named as "<label>=<pid>".
class Named {
 public:
  Named(Process& run, const std::string& label)
      : pid_(std::stoi(run.await(label + "="))),
        handle_(detail::checked_fd(static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)), label)) {}

  pid_t pid() const { return pid_; }
  bool ends() const {
    return detail::wait_until_ready(handle_.get(), POLLIN, detail::deadline_after(Duration(10)));
  }

 private:
  pid_t pid_;
  detail::Fd handle_;
};

constexpr const char* kFamily =
    "echo supervisor=$PPID; echo worker$RANK=$$; sleep 60 & echo child$RANK=$!; "
    "(setsid sleep 60 & echo daemon$RANK=$!); wait";

std::vector<Named> family_of(Process& run) {
  std::vector<Named> family;
  for (const char* label : {"supervisor", "worker0", "worker1", "child0", "child1", "daemon0", "daemon1"}) {
    family.emplace_back(run, label);
  }
  return family;
}

TEST(Run, TellsEachWorkerItsPlace) {
  Process run(run_script({"-n", "3"},
                         "echo $RANK $ROLLCALL_RANK $WORLD_SIZE $ROLLCALL_WORLD_SIZE $LOCAL_RANK "
                         "$LOCAL_WORLD_SIZE $ROLLCALL_ATTEMPT ${#ROLLCALL_TOKEN} >&2"),
              {{"RANK", "7"}});
  EXPECT_TRUE(
      ends_with(run, 0, {"[0] 0 0 3 3 0 3 0 32\n", "[1] 1 1 3 3 1 3 0 32\n", "[2] 2 2 3 3 2 3 0 32\n"}));
}

TEST(Run, ItsStoreAdmitsOnlyItsWorkers) {
  Process run(run_script({"-n", "1"}, with_steps("signal key && echo master=$ROLLCALL_MASTER; read line")));
  EXPECT_TRUE(ends_with(Process(command({"store", "list", "--master", run.await("master=")})), 1, {"token"}));
  run.tell("");
  EXPECT_TRUE(ends_with(run, 0));
}

TEST(Run, LeavesAnInheritedMasterToTheWorkers) {
  Process run(run_script({"-n", "1"}, "echo $ROLLCALL_MASTER/$ROLLCALL_TOKEN/"),
              {{"ROLLCALL_MASTER", "etcd://e:1"}});
  EXPECT_TRUE(ends_with(run, 0, {"[0] etcd://e:1//\n"}));
}

TEST(Run, PassesArgumentsUntouchedAndInputToRankZero) {
  Process dashes(command({"run", "-n", "1", "--no-prefix", "--", "printf", "<%s>", "[a,b]", "", "--", "-n"}));
  EXPECT_TRUE(ends_with(dashes, 0, {"<[a,b]><><--><-n>"}));
  Process bare(command({"run", "-n", "1", "printf", "<%s>", "-n", "--help", "store", "--", "x"}));
  EXPECT_TRUE(ends_with(bare, 0, {"<-n><--help><store><--><x>"}));
  Process reader(run_script({"-n", "2"}, "read line; echo got $line."));
  reader.tell("word");
  EXPECT_TRUE(ends_with(reader, 0, {"[0] got word.\n", "[1] got .\n"}));
}

TEST(Run, KeepsLinesWhole) {
  Process run(run_script(
      {"-n", "2"}, with_steps("if [ $RANK = 0 ]; then printf be; signal a; await b; printf 'gun\\nlast'; "
                              "else await a; printf 'other\\r\\n\\n'; signal b; fi")));
  EXPECT_TRUE(ends_with(run, 0, {"[0] begun\n", "[1] other\r\n[1] \n", "[0] last\n"}));

  Process flood(
      run_script({"-n", "3"}, "for i in 1 2 3; do head -c 300000 /dev/zero | tr '\\0' $RANK; echo; done"));
  ASSERT_TRUE(ends_with(flood, 0));
  const std::string output = flood.output();
  const auto lines = detail::split(output, '\n');
  for (const char rank : {'0', '1', '2'}) {
    EXPECT_EQ(std::count(lines.begin(), lines.end(), concat('[', rank, "] ", std::string(300000, rank))), 3);
  }

  Process endless(run_script({"-n", "1"}, "head -c 3000000 /dev/zero | tr '\\0' x"));
  ASSERT_TRUE(ends_with(endless, 0));
  EXPECT_TRUE(after_first_line(endless) == concat("[0] ", std::string(3000000, 'x'), '\n'));
}

TEST(Run, ShowsAProgressLineWhileItIsDrawn) {
  Process run(run_script({"-n", "1"}, "printf '\\r1%%\\r2%%'; read line; printf '\\r3%%\\n'"));
  const auto deadline = detail::deadline_after(kPatience);
  while (!run.output().ends_with("2%") && detail::Clock::now() < deadline) ::poll(nullptr, 0, 10);
  EXPECT_EQ(after_first_line(run), "\r[0] 1%\r[0] 2%");
  run.tell("");
  EXPECT_TRUE(ends_with(run, 0, {"[0] 2%\r[0] 3%\n"}));
}

TEST(Run, GivesWorkersATerminalIfItHasOne) {
  const std::string inner =
      concat('\'', built_program("rollcall"), "' run -n 1 -- sh -c 'test -t 1 && echo yes'");
  EXPECT_TRUE(ends_with(Process({"script", "-qec", inner, "/dev/null"}), 0, {"[0] yes"}));
}

TEST(Run, NamesAWorkerThatOutlivesSigkill) {
  Process run(run_script({"-n", "2", "--grace", "0.1"},
                         "echo worker$RANK=$$; [ $RANK = 0 ] || exec sleep 60; read line; exit 3"));
  const Named held(run, "worker1");
  // A parent hears nothing of a traced child's death until the tracer has.
  if (::ptrace(PTRACE_SEIZE, held.pid(), nullptr, nullptr) != 0) GTEST_SKIP() << "tracing is not permitted";
  ::kill(held.pid(), SIGKILL);
  run.tell("");
  run.await(concat("waiting for rank 1 (pid ", held.pid(), "), which SIGKILL has not ended"));
  ::waitpid(held.pid(), nullptr, __WALL);
  EXPECT_TRUE(ends_with(run, 3));
}

TEST(Run, EndsWhenItsReaderDoes) {
  Process pipeline({"sh", "-c", "\"$0\" run -n 2 -- yes | head -1", built_program("rollcall")});
  EXPECT_TRUE(ends_with(pipeline, 0, {"] y\n", "SIGPIPE"}));
}

TEST(Run, SaysSoWhenOutputCannotBeWritten) {
  Process run({"sh", "-c", "\"$0\" run -n 2 -- echo word >/dev/full", built_program("rollcall")});
  EXPECT_TRUE(ends_with(run, 0, {"output is being lost: No space left"}));
}

TEST(Run, NamesTheFirstFailureAndStopsTheRest) {
  Process run(
      run_script({"-n", "3"}, with_steps("if [ $RANK = 1 ]; then await 0; await 2; echo dying; exit 5; fi; "
                                         "trap 'echo stopped; exit 9' TERM; sleep 60 & signal $RANK; wait")));
  EXPECT_TRUE(ends_with(
      run, 5, {"[1] dying\n", "[0] stopped", "[2] stopped", "first, rank 1 (pid ", "exited with status 5"}));
  EXPECT_LT(run.output().find("dying"), run.output().find("rollcall: rank 1"));
  EXPECT_TRUE(ends_with(Process(run_script({"-n", "1"}, "kill -KILL $$")), 137, {"was killed by SIGKILL"}));
}

TEST(Run, KillsAWorkerThatWillNotStop) {
  Process run(run_script(
      {"-n", "2", "--grace", "100ms"},
      with_steps("if [ $RANK = 0 ]; then await deaf; exit 3; fi; trap '' TERM; signal deaf; sleep 60")));
  EXPECT_TRUE(ends_with(run, 3, {"killing rank 1"}));
}

TEST(Run, KeepsGoingWhenAskedTo) {
  Process run(run_script({"-n", "2", "--keep-going"}, "[ $RANK = 0 ] || exit 4; read line; echo finished"));
  run.await("exited with status 4");
  run.tell("");
  EXPECT_TRUE(ends_with(run, 4, {"[0] finished\n", "first, rank 1"}));
}

TEST(Run, RestartsAllWorkersUpToTheLimit) {
  const std::string script = with_steps(
      "echo attempt $ROLLCALL_ATTEMPT; [ $ROLLCALL_ATTEMPT = 2 ] && exit; "
      "if [ $RANK = 0 ]; then signal $ROLLCALL_ATTEMPT; exec sleep 60; fi; await $ROLLCALL_ATTEMPT; exit 6");
  EXPECT_TRUE(
      ends_with(Process(run_script({"-n", "2", "--max-restarts", "2"}, script)), 0,
                {"[0] attempt 1", "[0] attempt 2", "[1] attempt 2", "restart 2 of 2, because rank 1"}));
  Process short_of_one(run_script({"-n", "2", "--max-restarts", "1"}, script));
  EXPECT_TRUE(ends_with(short_of_one, 6, {"[1] attempt 1"}));
  EXPECT_EQ(short_of_one.output().find("attempt 2"), std::string::npos);
}

TEST(Run, ElasticRestartsOneWorkerUpToTheLimit) {
  const std::string script = with_steps(
      "echo start $ROLLCALL_ATTEMPT $ROLLCALL_ELASTIC; if [ $RANK = 0 ]; then signal up; await third; exit; "
      "fi; "
      "await up; [ $ROLLCALL_ATTEMPT = 3 ] || exit 6; signal third");
  Process run(run_script({"-n", "2", "--elastic"}, script));
  EXPECT_TRUE(ends_with(run, 0,
                        {"[0] start 0 1", "[1] start 3 1", "status 6; restarting it (restart 1 of 3)",
                         "in 100 ms (restart 2 of 3)", "in 200 ms (restart 3 of 3)"}));
  EXPECT_EQ(run.output().find("[0] start 1"), std::string::npos);
  EXPECT_TRUE(ends_with(Process(run_script({"-n", "2", "--elastic", "--max-restarts", "1"}, script)), 6,
                        {"has used up its restarts; stopping the workers", "first, rank 1"}));
}

TEST(Run, ElasticKeepsGoingWhenAskedTo) {
  Process run(run_script({"-n", "2", "--elastic", "--max-restarts", "1", "--keep-going"},
                         "[ $RANK = 0 ] || exit 4; read line; echo finished"));
  run.await("going on without it");
  run.tell("");
  EXPECT_TRUE(ends_with(run, 4, {"(restart 1 of 1)", "[0] finished\n", "first, rank 1"}));
}

TEST(Run, ElasticKillsWhatAFailedWorkerHasStarted) {
  Process run(
      run_script({"-n", "1", "--elastic"},
                 "[ $ROLLCALL_ATTEMPT = 0 ] || exec sleep 60; sleep 60 & echo child=$!; read line; exit 3"));
  const Named child(run, "child");
  run.tell("");
  EXPECT_TRUE(child.ends());
  run.signal(SIGTERM);
  EXPECT_TRUE(ends_with(run, 128 + SIGTERM, {"(restart 1 of 3)", "got SIGTERM"}));
}

TEST(Run, AJobInsideAnElasticOneIsFixed) {
  const Words inner = run_script({"-n", "1"}, "echo \"<$ROLLCALL_ELASTIC>\"");
  Words outer = command({"run", "-n", "1", "--elastic", "--"});
  outer.insert(outer.end(), inner.begin(), inner.end());
  EXPECT_TRUE(ends_with(Process(outer), 0, {"[0] [0] <>\n"}));
}

TEST(Run, ForwardsSignals) {
  Process run(run_script(
      {"-n", "2", "--max-restarts", "3", "--grace", "2s"},
      "trap 'echo usr1' USR1; trap 'echo term' TERM; echo ready; while :; do sleep 1 & wait; done"));
  run.await("[0] ready");
  run.await("[1] ready");
  for (const auto& [number, word] : {std::pair{SIGUSR1, "usr1"}, {SIGTERM, "term"}}) {
    run.signal(number);
    run.await(concat("[0] ", word));
    run.await(concat("[1] ", word));
  }
  EXPECT_TRUE(ends_with(run, 128 + SIGTERM, {"got SIGTERM", "killing rank 0", "killing rank 1"}));
}

TEST(Run, SharesTheCoresAmongOpenMpWorkersUnlessTold) {
  const Words one_core{"taskset", "-c", std::to_string(::sched_getcpu())};
  const auto run = [&](const char* count, const char* threads) {
    Words words = run_script({"-n", count}, "echo \"<$OMP_NUM_THREADS>\"");
    words.insert(words.begin(), one_core.begin(), one_core.end());
    return Process(words, {{"OMP_NUM_THREADS", threads}});
  };
  EXPECT_TRUE(ends_with(run("3", ""), 0, {"[2] <1>", "OMP_NUM_THREADS=1, as 3 workers share 1 core"}));
  EXPECT_TRUE(ends_with(run("3", "7"), 0, {"[2] <7>"}));
  EXPECT_TRUE(ends_with(run("1", ""), 0, {"[0] <>"}));
}

TEST(Run, NamesAMasterForPyTorchUnlessTheUserHas) {
  const std::string script = "echo \"<$MASTER_ADDR $MASTER_PORT>\"";
  for (const Words& options : {Words{"-n", "2"}, Words{"-n", "2", "--elastic"}}) {
    Process run(run_script(options, script));
    EXPECT_EQ(run.await("[0] <127.0.0.1 "), run.await("[1] <127.0.0.1 "));
    EXPECT_TRUE(
        ends_with(Process(run_script(options, script), {{"MASTER_ADDR", "mine"}, {"MASTER_PORT", "5"}}), 0,
                  {"<mine 5>"}));
  }
  const ReservedPort port;
  Process taken(run_script({"-n", "1", "--master", port.endpoint()}, script),
                {{"MASTER_PORT", concat(port.port())}});
  EXPECT_NE(std::stoi(taken.await("<127.0.0.1 ")), port.port());
}

TEST(Run, KeepsEachWorkersOutputInAFileAcrossRestarts) {
  const TemporaryFolder folder;
  const std::string script = with_steps(
      "echo out $RANK; printf \"err $RANK\" >&2; signal $RANK; await 1; [ $RANK$ROLLCALL_ATTEMPT != 00 ]");
  for (const Words& mode : {Words{"--max-restarts", "1"}, Words{"--elastic"}}) {
    const std::filesystem::path logs = folder.path() / mode[0] / "new folder";
    Words options{"-n", "2", "--log-dir", logs};
    options.insert(options.end(), mode.begin(), mode.end());
    EXPECT_TRUE(ends_with(Process(run_script(options, script)), 0, {"[1] out 1"}));
    EXPECT_TRUE(ends_with(Process({"sort", logs / "rank-0.log"}), 0, {"err 0\nerr 0\nout 0\nout 0\n"}));
    EXPECT_TRUE(ends_with(Process({"sort", "-u", logs / "rank-1.log"}), 0, {"err 1\nout 1\n"}));
  }
  EXPECT_TRUE(ends_with(Process(run_script({"-n", "1", "--log-dir", "/dev/null/logs"}, "true")), 2,
                        {"--log-dir='/dev/null/logs'", "Not a directory"}));
}

TEST(Run, LeavesNoProcessHoweverItEnds) {
  const std::vector<std::function<void(Process&, pid_t)>> endings{
      [](Process& run, pid_t) { run.signal(SIGINT); }, [](Process& run, pid_t) { run.signal(SIGKILL); },
      [](Process& run, pid_t) { ::kill(-run.pid(), SIGKILL); },
      [](Process&, pid_t supervisor) { ::kill(supervisor, SIGKILL); }};
  for (const auto& end : endings) {
    Process run(run_script({"-n", "2"}, kFamily));
    const std::vector<Named> family = family_of(run);
    end(run, family[0].pid());
    EXPECT_GT(run.wait(), 128);
    for (const Named& member : family) EXPECT_TRUE(member.ends()) << member.pid() << " of " << run.output();
  }
}

TEST(Run, LeavesNoProcessAfterASuccessOrWithItsOutputBlocked) {
  Process run(run_script({"-n", "1"}, "setsid sleep 60 & echo daemon=$!; read line"));
  const Named daemon(run, "daemon");
  run.tell("");
  EXPECT_TRUE(ends_with(run, 0));
  EXPECT_TRUE(daemon.ends());

  // The worker's pid travels on descriptor 3, past the relay, and only once the pipes have filled up.
  Process blocked({"sh", "-c",
                   "exec 3>&1; \"$0\" run -n 1 -- sh -c 'timeout 0.3 yes; echo supervisor=$PPID >&3; "
                   "echo worker=$$ >&3; exec sleep 60' | sleep 60",
                   built_program("rollcall")});
  const Named supervisor(blocked, "supervisor");
  const Named worker(blocked, "worker");
  Process parent({"cut", "-d ", "-f4", concat("/proc/", supervisor.pid(), "/stat")});
  ::kill(std::stoi(parent.await("")), SIGKILL);
  EXPECT_TRUE(worker.ends());
  EXPECT_TRUE(supervisor.ends());
}

TEST(Run, ExplainsMistakes) {
  const auto run = [](Words words) {
    words.insert(words.begin(), "run");
    return Process(command(words));
  };
  EXPECT_TRUE(ends_with(run({"-n", "2", "--max-restarts", "9", "--", "./absent"}), 127,
                        {"cannot run './absent'", "No such file"}));
  EXPECT_TRUE(ends_with(run({"-n", "2", "--", "/etc/passwd"}), 126, {"Permission denied"}));
  EXPECT_TRUE(ends_with(run({"-n", "2"}), 2, {"say what to run"}));
  EXPECT_TRUE(ends_with(run({"-n", "0", "true"}), 2, {"-n='0'"}));
  EXPECT_TRUE(ends_with(run({"-n", "2", "--keep-goin", "--", "true"}), 2, {"--keep-goin"}));
  EXPECT_TRUE(ends_with(run({"-n", "2", "--nnodes", "2", "true"}), 2, {"--node-rank"}));
  EXPECT_TRUE(
      ends_with(run({"-n", "2", "--nnodes", "2", "--node-rank", "2", "true"}), 2, {"--node-rank='2'"}));
  EXPECT_TRUE(ends_with(run({"-n", "2", "--nnodes", "2", "--node-rank", "1", "true"}), 2, {"--master"}));
  EXPECT_TRUE(ends_with(run({"-n", "2", "--keep-going", "--max-restarts", "1", "true"}), 2, {"excludes"}));
  EXPECT_TRUE(ends_with(run({"-n", "2", "--elastic", "./absent"}), 127, {"cannot run './absent'"}));
  EXPECT_TRUE(ends_with(run({"-n", "2", "--elastic", "--master", "file:///job", "true"}), 2, {"etcd://"}));
  EXPECT_TRUE(
      ends_with(run({"-n", "2", "--join", "127.0.0.1:1?rank=3", "true"}), 2, {"must not give a rank"}));
  for (const char* option : {"--master", "--nnodes", "--node-rank"}) {
    EXPECT_TRUE(ends_with(run({"-n", "2", "--join", "127.0.0.1:1", option, "1", "true"}), 2, {"excludes"}));
  }
}

}  // namespace
}  // namespace rollcall::test
