// Workers on hosts of their own.
#include <array>

#include "cluster.h"

namespace rollcall::test {
namespace {

TEST(Hosts, FallBackFromSharedMemoryToTcpAndWarnOnceWithoutAToken) {
  REQUIRE_NETWORK();
  const Network network(2);
  for (const char* token : {"", "secret"}) {
    Cluster job(network, 2, {{"ROLLCALL_TOKEN", token}});
    job.join();
    EXPECT_EQ(job[0].ask("hosts").text, "2");
    EXPECT_EQ(job[0].ask("call 1").text, "tcp");
    EXPECT_TRUE(job.works_to_the_end());
    for (const int rank : {0, 1}) EXPECT_EQ(job[rank].count("without a token"), *token == '\0' ? 1 : 0);
  }
}

TEST(Hosts, ThatMustShareMemorySayWhyTheyCannot) {
  REQUIRE_NETWORK();
  const Network network(2);
  Cluster job(network, 2, {{"ROLLCALL_TRANSPORT", "shm"}});
  job.join();
  EXPECT_TRUE(job[0].ask("call 1").is("unavailable", {"'worker1'", "cannot share memory"}));
  EXPECT_TRUE(job.all_do("shutdown"));
}

TEST(Hosts, MeetThoughTheirOwnNamesLeadNowhere) {
  REQUIRE_NETWORK();
  const Network network(3);
  const std::string master = Network::address(0) + " host0\n";
  network.set_names(0, "127.0.1.1 host0");
  network.set_names(1, master + "169.254.7.7 host1");
  network.set_names(2, master);
  Cluster job(network, 3, {{"ROLLCALL_MASTER", "host0:29500"}});
  job.join();
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(APartition, AroundAFollowerLosesItAndLeavesItsVerdictsWithIt) {
  REQUIRE_NETWORK();
  const Network network(3);
  Cluster job(network, 3, kImpatient);
  job.join();
  const int call = job[1].start("hold 2");
  job[2].await("holding");
  const auto barriers = job.start({0, 2}, "barrier");
  network.isolate(2);
  const Stopwatch clock;
  EXPECT_TRUE(job[1].answer(call).blames(2));
  EXPECT_TRUE(job[0].answer(barriers.at(0)).blames(2));
  EXPECT_TRUE(job[2].answer(barriers.at(2)).blames(0));
  EXPECT_TRUE(clock.is_within(kToNoticeSilence));
  network.heal();
  EXPECT_TRUE(job[2].ask("call 1").is("worker_lost", {"this worker"}));
  EXPECT_TRUE(job[1].ask("call 0").is_ok());
  for (const auto& [rank, id] : job.start({0, 1}, "shutdown")) EXPECT_TRUE(job[rank].answer(id).blames(2));
  EXPECT_TRUE(job[2].ask("shutdown").is("worker_lost"));
}

TEST(APartition, AroundRankZeroEndsEveryShutdown) {
  REQUIRE_NETWORK();
  const Network network(3);
  Cluster job(network, 3, kImpatient);
  job.join();
  network.isolate(0);
  const Stopwatch clock;
  for (const auto& [rank, id] : job.start({0, 1, 2}, "shutdown")) {
    const Answer answer = job[rank].answer(id);
    EXPECT_TRUE(rank == 0 ? answer.is("worker_lost", {"'worker1'", "'worker2'"}) : answer.blames(0));
  }
  EXPECT_TRUE(clock.is_within(kToNoticeSilence));
}

TEST(APartition, BetweenTwoFollowersFailsTheirCallsLosesNeitherAndHeals) {
  REQUIRE_NETWORK();
  const Network network(3);
  for (const char* transport : {"tcp", "capnp"}) {
    Cluster job(network, 3, kImpatient + Environment{{"ROLLCALL_TRANSPORT", transport}});
    job.join();
    const int call = job[1].start("hold 2");
    job[2].await("holding");
    network.partition(1, 2);
    const int first_call = job[2].start("call 1");
    const Stopwatch clock;
    EXPECT_TRUE(job[1].answer(call).is("unavailable", {"'worker2'", "though rank 0 reaches it"}));
    EXPECT_TRUE(job[2].answer(first_call).is("unavailable", {"'worker1'", "though rank 0 reaches it"}));
    EXPECT_TRUE(clock.is_within(kToNoticeSilence));
    EXPECT_TRUE(job.all_do("barrier"));
    network.heal();
    EXPECT_TRUE(job.works_to_the_end());
  }
}

TEST(APartition, ShorterThanTheTimeoutOnlyDelays) {
  REQUIRE_NETWORK();
  const Network network(2);
  Cluster job(network, 2);
  job.join();
  ASSERT_TRUE(job[0].ask("call 1").is_ok());
  network.partition(0, 1);
  const int call = job[0].start("call 1");
  std::this_thread::sleep_for(500ms);
  EXPECT_FALSE(job[0].has_answered(call));
  network.heal();
  EXPECT_TRUE(job[0].answer(call).is_ok());
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(AFullLink, LosesNobody) {
  REQUIRE_NETWORK();
  const Network network(2);
  try {
    network.shell(1, "tc qdisc add dev eth0 root tbf rate 16mbit burst 32kb latency 50ms");
  } catch (const std::runtime_error& error) {
    SKIP_FOR_LACK_OF(error.what())
  }
  Cluster job(network, 2, {{"ROLLCALL_PEER_TIMEOUT", "3"}});
  job.join();
  const std::array pushes{job[1].start("push 0"), job[1].start("push 0")};
  std::this_thread::sleep_for(7s);
  job[1].ask("release");
  for (const int push : pushes) EXPECT_TRUE(job[1].answer(push).is_ok());
  EXPECT_TRUE(job.works_to_the_end());
}

}  // namespace
}  // namespace rollcall::test
