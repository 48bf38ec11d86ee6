// How `rollcall run` passes on stops and warnings, in fixed and in elastic jobs.
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>

#include "launchers/elastic_jobs.h"

namespace rollcall::test {
namespace {

// On SIGTERM it takes a while to save, and then writes the file $0/saved$RANK.
constexpr const char* kSaver =
    "trap 'trap \"\" TERM; echo saving; sleep 0.6; echo still saving; echo more; : >$0/saved$RANK; exit' "
    "TERM; "
    "echo ready$RANK=$$; while :; do sleep 0.05 & wait; done";

class Stops : public testing::TestWithParam<std::string> {
 protected:
  /// Two workers, each a bash script that finds the saver's command in "$@".
  Words run(const std::string& wrapper, const char* grace = "30s") const {
    return command({"run", "-n", "2", "--grace", grace}) + mode() +
           Words{"--", "bash", "-c", wrapper, "bash", "sh", "-c", kSaver, folder.path()};
  }

  static Words mode() { return GetParam() == "elastic" ? Words{"--elastic"} : Words{}; }

  static std::vector<pid_t> await_savers(Process& process) {
    return {std::stoi(process.await("ready0=")), std::stoi(process.await("ready1="))};
  }

  bool both_have_saved() const {
    return exists(folder.path() / "saved0") && exists(folder.path() / "saved1");
  }

  TemporaryFolder folder;
};
INSTANTIATE_TEST_SUITE_P(Job, Stops, testing::Values("fixed", "elastic"),
                         [](const auto& info) { return info.param; });

TEST_P(Stops, AProgramKeepsItsGraceWhenItsWrapperDiesAtOnce) {
  for (const char* wrapper :
       {"\"$@\"; echo done", "setsid \"$@\"; echo done", "timeout 100 \"$@\"; echo done"}) {
    for (const char* file : {"saved0", "saved1"}) remove(folder.path() / file);
    Process job(run(wrapper));
    await_savers(job);
    job.signal(SIGTERM);
    EXPECT_TRUE(ends_with(job, 128 + SIGTERM, {"[0] still saving", "[1] still saving"})) << wrapper;
    EXPECT_TRUE(both_have_saved()) << wrapper;
    EXPECT_FALSE(has_said(job, "killing")) << job.output();
  }
}

// Bash puts off its trap until the command has ended, and `timeout` has left bash's process group.
TEST_P(Stops, AProgramInAGroupOfItsOwnIsToldWhileItsWrapperLives) {
  Process job(run("trap 'echo stopped' TERM; timeout 100 \"$@\""));
  await_savers(job);
  job.signal(SIGTERM);
  EXPECT_TRUE(ends_with(job, 128 + SIGTERM));
  EXPECT_TRUE(both_have_saved()) << job.output();
}

TEST_P(Stops, CtrlZDuringAStopDoesNotUseUpTheGrace) {
  Process job(run("exec \"$@\""));
  await_savers(job);
  job.signal(SIGTERM);
  job.await("saving");
  job.signal(SIGTSTP);
  job.await("[0] still saving", Duration(20));
}

// SIGCONT discards a pending SIGSTOP, and a tracer that is attaching would wait for that SIGSTOP forever.
TEST_P(Stops, OnlyASuspendedProcessIsContinued) {
  const std::string script =
      "trap : TERM; trap 'echo $0 continued' CONT; trap 'wait; exit' WINCH; echo $0=$$; "
      "while :; do sleep 0.05; done";
  Process job(command({"run", "-n", "1", "--grace", "1h"}) + mode() +
              Words{"--", "bash", "-c", R"(bash -c "$1" program & eval "$1")", "wrapper", script});
  const pid_t program = std::stoi(job.await("program="));
  const pid_t wrapper = std::stoi(job.await("wrapper="));
  ::kill(wrapper, SIGSTOP);
  for (const int number : {SIGTERM, SIGCONT}) job.signal(number);  // As `timeout` and systemd do.
  job.await("wrapper continued");
  for (const pid_t pid : {program, wrapper}) ::kill(pid, SIGWINCH);
  EXPECT_TRUE(ends_with(job, 128 + SIGTERM));
  EXPECT_FALSE(has_said(job, "program continued")) << job.output();
}

TEST_P(Stops, ASuspendedWorkerWhoseMainThreadHasEndedGetsToSave) {
  Process job(command({"run", "-n", "1"}) + mode() + Words{"--"} + worker({"end-main-thread"}));
  const pid_t pid = std::stoi(job.await("ready="));
  ::kill(pid, SIGSTOP);
  job.signal(SIGTERM);
  EXPECT_TRUE(ends_with(job, 128 + SIGTERM, {"saved"}));
}

TEST_P(Stops, AStopThatComesTwiceShortensNoGrace) {
  Process job(run("exec \"$@\""));
  await_savers(job);
  job.signal(SIGTERM);
  job.await("saving");
  for (const int number : {SIGTERM, SIGHUP, SIGINT, SIGINT}) job.signal(number);
  EXPECT_TRUE(ends_with(job, 128 + SIGTERM));
  EXPECT_TRUE(both_have_saved()) << job.output();
}

TEST_P(Stops, ASchedulerMayReachAWrapperBeforeTheCommand) {
  Process job(run("echo wrapper$RANK=$$; \"$@\"; echo done"));
  const std::vector<pid_t> savers = await_savers(job);
  for (const pid_t pid : {savers[0], std::stoi(job.await("wrapper0="))}) ::kill(pid, SIGTERM);
  job.await("was killed by SIGTERM");
  job.signal(SIGTERM);
  EXPECT_TRUE(ends_with(job, 128 + SIGTERM));
  EXPECT_TRUE(both_have_saved()) << job.output();
}

TEST_P(Stops, TheReaderOfTheOutputMayBeStoppedToo) {
  Process pipeline(
      Words{"bash", "-c", "\"$@\" > >(echo reader=$BASHPID; exec cat) 2>&1 & echo run=$!; wait $!", "bash"} +
      run("exec \"$@\""));
  await_savers(pipeline);
  for (const char* label : {"reader=", "run="}) ::kill(std::stoi(pipeline.await(label)), SIGTERM);
  EXPECT_TRUE(ends_with(pipeline, 128 + SIGTERM));
  EXPECT_TRUE(both_have_saved());
}

TEST_P(Stops, WhatOutlivesTheGraceIsNamedAsItIsKilled) {
  Process job(run("(trap '' TERM; echo ready$RANK=$BASHPID; exec sleep 100); echo done", "1s"));
  await_savers(job);
  job.signal(SIGTERM);
  EXPECT_TRUE(
      ends_with(job, 128 + SIGTERM, {"killing pid ", "started by rank 1 (pid ", "still running 1 s after"}));
}

TEST_P(Stops, WhatAWorkerLeavesBehindIsNamedAsItIsStopped) {
  Process job(run("setsid sleep 60 &"));
  EXPECT_TRUE(ends_with(job, 0, {"stopping pid ", "which a worker has left running"}));
}

TEST_P(Stops, ASecondCtrlCKills) {
  std::string line = "exec";
  for (const std::string& word : command({"run", "-n", "1", "--grace", "1h"}) + mode())
    line += concat(" '", word, '\'');
  Process terminal({"script", "-qec",
                    line + " -- sh -c 'trap \"echo deaf\" INT; echo ready; while :; do sleep 0.05; done'",
                    "/dev/null"});
  terminal.await("ready");
  terminal.tell("\x03");
  terminal.await("deaf");
  terminal.tell("\x03");
  EXPECT_TRUE(ends_with(terminal, 128 + SIGINT, {"killing rank 0 (pid ", "at the second Ctrl-C"}));
}

TEST_P(Stops, AWarningReachesAScriptsProgramAndNeitherTheScriptNorTheProgramsChildren) {
  const std::string program =
      "trap 'echo warned; kill -0 $! && echo the child lives; kill $!; exit' USR1; sleep 60 & echo ready; "
      "wait";
  Process job(command({"run", "-n", "1"}) + mode() +
              Words{"--", "bash", "-c", "trap 'echo cleaned up' EXIT; sh -c \"$0\"; echo the wrapper lives",
                    program});
  job.await("ready");
  job.signal(SIGUSR1);
  EXPECT_TRUE(ends_with(job, 0, {"warned", "the child lives", "the wrapper lives"}));
}

TEST_P(Stops, AWarningReachesAWorkerThatWaitsForIt) {
  Process job(command({"run", "-n", "2"}) + mode() +
              Words{"--", "bash", "-c", "\"$0\" elastic; echo the wrapper lives"} + worker());
  for (const int rank : {0, 1}) await_worker(job, rank);
  job.signal(SIGUSR1);
  EXPECT_TRUE(ends_with(
      job, 0, {"rank 1 incarnation 0 has finished", "[0] the wrapper lives", "[1] the wrapper lives"}));
}

TEST_P(Stops, AWorkerInADebuggerIsNeverKilled) {
  Process job(command({"run", "-n", "2", "--grace", "1s"}) + mode() + elastic_worker(),
              {{"ROLLCALL_PEER_TIMEOUT", "2s"}, {"ROLLCALL_REJOIN_TIMEOUT", "0"}});
  const pid_t other = await_worker(job, 0);
  const pid_t held = await_worker(job, 1);
  // As gdb does, it stops every thread.
  std::vector<pid_t> threads;
  for (const auto& entry : std::filesystem::directory_iterator(concat("/proc/", held, "/task"))) {
    const pid_t thread = std::stoi(entry.path().filename());
    if (::ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0) continue;
    ::ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);
    ::waitpid(thread, nullptr, __WALL);
    threads.push_back(thread);
  }
  if (threads.empty()) GTEST_SKIP() << "tracing is not permitted";
  ::kill(other, SIGUSR1);
  job.await("frozen or cut off");
  job.await(concat("leaving rank 1 (pid ", held, ") alone until its debugger"));
  job.signal(SIGTERM);
  EXPECT_THROW(job.wait(Duration(2)), std::runtime_error);
  EXPECT_FALSE(has_said(job, "killing")) << job.output();
  for (const pid_t thread : threads)
    EXPECT_TRUE(::ptrace(PTRACE_DETACH, thread, nullptr, nullptr) == 0 || thread != held);
  EXPECT_NE(job.wait(), 0);
  EXPECT_TRUE(has_said(job, "to hold a worker in a debugger, start the job with ROLLCALL_PEER_TIMEOUT=0"));
}

TEST_P(Stops, AWorkerThatTracesItselfIsNotTakenForOneInADebugger) {
  Process job(command({"run", "-n", "1", "--grace", "0.1"}) + mode() + Words{"--"} +
              worker({"trace-itself"}));
  if (job.await("tracing ") != "works") GTEST_SKIP() << "tracing is not permitted";
  job.signal(SIGTERM);
  EXPECT_TRUE(ends_with(job, 128 + SIGTERM, {"killing rank 0 (pid "}));
  EXPECT_FALSE(has_said(job, "debugger")) << job.output();
}

}  // namespace
}  // namespace rollcall::test
