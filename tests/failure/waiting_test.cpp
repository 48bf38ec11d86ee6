// Workers that are only slow or late: nobody gives up on them, and long waits say whom they wait for.
#include <sstream>

#include "cluster.h"

namespace rollcall::test {
namespace {

TEST(ALongWait, NamesWhoIsAwaitedAtGrowingIntervalsAndKeepsServing) {
  const Environment short_timeouts = {
      {"ROLLCALL_PEER_TIMEOUT", "3"}, {"ROLLCALL_JOIN_TIMEOUT", "8"}, {"ROLLCALL_WAIT_WARNING", "1"}};
  Cluster in_barrier(3, short_timeouts);
  Cluster in_shutdown(3, short_timeouts);
  in_barrier.join();
  in_shutdown.join();
  const auto barriers = in_barrier.start({0, 1}, "barrier");
  const auto shutdowns = in_shutdown.start({0, 1}, "shutdown");
  for (const int rank : {0, 1}) {
    in_barrier[rank].await("s in a barrier for rank 2 ('worker2')");
    in_shutdown[rank].await("s in shutdown() for rank 2 ('worker2')");
  }
  await_condition("a second line", [&] { return in_barrier[1].count("in a barrier for rank 2") >= 2; });
  // Each line comes after three times as long as the one before.
  std::vector<double> seconds;
  std::istringstream log(in_barrier[1].output());
  for (std::string line; std::getline(log, line);) {
    if (line.find("in a barrier for rank 2") != std::string::npos)
      seconds.push_back(std::stod(line.substr(line.find("has waited ") + 11)));
  }
  EXPECT_GE(seconds[0], 1);
  EXPECT_GE(seconds[1], 2.9 * seconds[0]);

  EXPECT_TRUE(in_barrier[2].ask("barrier").is_ok());
  for (const auto& [rank, id] : barriers) EXPECT_TRUE(in_barrier[rank].answer(id).is_ok());
  EXPECT_TRUE(in_shutdown[2].ask("call 0").is_ok());
  EXPECT_TRUE(in_shutdown[2].ask("shutdown").is_ok());
  for (const auto& [rank, id] : shutdowns) EXPECT_TRUE(in_shutdown[rank].answer(id).is_ok());
}

TEST(ALongWait, ForAMissingRankNamesItOnEveryWorker) {
  Cluster job(4, {{"ROLLCALL_JOIN_TIMEOUT", "4"}, {"ROLLCALL_WAIT_WARNING", "2"}});
  for (const int rank : job.ranks_but(2)) job.add(rank);
  for (const auto& [rank, id] : job.start(job.ranks_but(2), "join")) {
    EXPECT_TRUE(job[rank].answer(id).is("timeout", {"rank 2 of 4"}));
    EXPECT_EQ(job[rank].count("s for rank 2 of 4 to join"), 1) << job[rank].output();
  }
}

TEST(ALongWait, InShutdownEndsWithCtrlC) {
  Cluster job(3);
  job.join();
  job.start({0, 1}, "shutdown");
  job.await_key("round/1/1");
  const Stopwatch clock;
  for (const int rank : {1, 0}) {
    job[rank].signal(SIGINT);
    EXPECT_EQ(job[rank].wait(), 128 + SIGINT);
  }
  EXPECT_TRUE(clock.is_within(1s));
}

TEST(ASlowWorker, WithAllItsHandlersBusyIsNotLost) {
  Cluster job(3, kImpatient + Environment{{"ROLLCALL_HANDLER_THREADS", "1"}});
  job.join();
  const int held = job[2].start("hold 1");
  job[1].await("holding");
  const int queued = job[0].start("call 1");
  std::this_thread::sleep_for(2.5 * kPeerTimeout);
  EXPECT_FALSE(job[0].has_answered(queued));
  job[1].ask("release");
  EXPECT_TRUE(job[2].answer(held).is_ok());
  EXPECT_TRUE(job[0].answer(queued).is_ok());
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(ASlowWorker, ThatRunsOnlyNowAndThenIsNotLost) {
  Cluster job(3, {{"ROLLCALL_PEER_TIMEOUT", "3"}});
  job.join();
  for (int pause = 0; pause < 8; ++pause) {
    job[1].freeze();
    std::this_thread::sleep_for(1200ms);
    job[1].signal(SIGCONT);
    ASSERT_TRUE(job[2].ask("call 1").is_ok());
    ASSERT_TRUE(job[0].ask("call 1").is_ok());
  }
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(ASlowMachine, ThatStopsAllWorkersForLongLosesNone) {
  Cluster job(3, kImpatient);
  job.join();
  auto ids = job.start({0, 1}, "barrier");
  job.await_key("round/1/1");
  for (const int rank : {0, 1, 2}) job[rank].freeze();
  std::this_thread::sleep_for(2.5 * kPeerTimeout);
  for (const int rank : {2, 1, 0}) job[rank].signal(SIGCONT);
  ids[2] = job[2].start("barrier");
  for (const auto& [rank, id] : ids) EXPECT_TRUE(job[rank].answer(id).is_ok());
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(ASlowWorker, ThatCannotBeReachedHoldsUpNoCallerPastItsDeadline) {
  Cluster job(3);
  job.join();
  job[2].freeze();
  const Stopwatch clock;
  EXPECT_TRUE(job[1].ask("call-and-forget 2").is_ok());
  EXPECT_TRUE(job[1].ask("call-briefly 2").is("timeout", {"'worker2'"}));
  EXPECT_TRUE(clock.is_within(1s));
  job[2].signal(SIGCONT);
  EXPECT_TRUE(job.works_to_the_end());
}

// The slow worker is held up a little later in each job, and so at each step of leaving in turn.
TEST(ASlowWorker, IsNeverLeftWithoutAStoreInAHundredJobs) {
  Cluster job(3);
  for (int round = 0; round < 100; ++round) {
    job.join();
    const auto ids = job.start({0, 1, 2}, "shutdown");
    std::this_thread::sleep_for(20us * round);
    job[2].freeze();
    std::this_thread::sleep_for(10ms);
    job[2].signal(SIGCONT);
    for (const auto& [rank, id] : ids) ASSERT_TRUE(job[rank].answer(id).is_ok()) << "in job " << round;
  }
}

}  // namespace
}  // namespace rollcall::test
