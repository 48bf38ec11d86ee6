// Workers and stores that die or freeze.
#include <algorithm>
#include <array>
#include <atomic>
#include <tuple>

#include "cluster.h"
#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {
namespace {

// Who is struck, with which signal, and where the store is.
class Losing : public testing::TestWithParam<std::tuple<int, int, StoreHost>> {
 protected:
  void strike() {
    if (is_killed) {
      job[victim].signal(SIGKILL);
    } else {
      job[victim].freeze();
    }
    clock.emplace();
  }

  void expect_blame(const std::map<int, int>& ids) {
    for (const auto& [rank, id] : ids) EXPECT_TRUE(job[rank].answer(id).blames(victim)) << "on rank " << rank;
    EXPECT_TRUE(clock->is_within(is_killed ? kToNoticeDeath : kToNoticeSilence));
  }

  void expect_one_callback_each() {
    for (const int rank : survivors) {
      EXPECT_EQ(job[rank].count(concat("callback for worker", victim)), 1) << job[rank].output();
      job[rank].tell("0 return");
      EXPECT_TRUE(ends_with(job[rank], 0));
    }
  }

  const int victim = std::get<0>(GetParam());
  const bool is_killed = std::get<1>(GetParam()) == SIGKILL;
  Cluster job{4, is_killed ? Environment() : kImpatient, std::get<2>(GetParam())};
  const std::vector<int> survivors = job.ranks_but(victim);
  std::optional<Stopwatch> clock;
};

INSTANTIATE_TEST_SUITE_P(AWorker, Losing,
                         testing::Combine(testing::Values(0, 2), testing::Values(SIGKILL, SIGSTOP),
                                          testing::Values(StoreHost::rank_zero, StoreHost::separate)),
                         [](const auto& info) {
                           return concat(
                               "Rank", std::get<0>(info.param),
                               std::get<1>(info.param) == SIGKILL ? "Killed" : "Frozen",
                               std::get<2>(info.param) == StoreHost::separate ? "BesideAStore" : "");
                         });

TEST_P(Losing, WhileJoining) {
  for (const int rank : {0, 1, 2}) job.add(rank, {{"ROLLCALL_LOG", "debug"}});
  auto ids = job.start({0, 1, 2}, "join");
  job.await_key("member/1");
  job.await_key("member/2");
  // A rank 0 that never answered is taken for a leftover of an earlier job.
  for (const int rank : {1, 2}) job[rank].await("rank 0 has answered");
  strike();
  ids.erase(victim);
  expect_blame(ids);
}

TEST_P(Losing, InACallAndABarrier) {
  job.join();
  const auto calls = job.start(survivors, concat("hold ", victim));
  const auto barriers = job.start(survivors, "barrier");
  for (const int rank : survivors) job[victim].await(concat("holding for rank ", rank));
  strike();
  expect_blame(calls);
  expect_blame(barriers);
  for (const int rank : survivors) {
    EXPECT_TRUE(job[rank].ask(concat("call ", victim)).blames(victim));
    EXPECT_TRUE(job[rank].ask("barrier").blames(victim));
    EXPECT_EQ(job[rank].ask(concat("alive ", victim)).text, "no");
    for (const int other : survivors) {
      EXPECT_EQ(job[rank].ask(concat("alive ", other)).text, "yes");
      EXPECT_TRUE(job[rank].ask(concat("call ", other)).is_ok());
    }
  }
  for (const auto& [rank, id] : job.start(survivors, "shutdown-allow-lost"))
    EXPECT_TRUE(job[rank].answer(id).is_ok());
  expect_one_callback_each();
}

TEST_P(Losing, WhileTheOthersAreInShutdown) {
  job.join();
  const auto ids = job.start(survivors, "shutdown");
  job.await_key("round/1/1");
  job.await_key("round/1/3");
  strike();
  expect_blame(ids);
  expect_one_callback_each();
}

TEST_P(Losing, InsideShutdownWhileItDrains) {
  job.join();
  job[1].start(concat("hold ", victim));
  job[victim].await("holding");
  const auto all = job.start(job.ranks_but(), "shutdown");
  job.await_key("round/2/3");
  strike();
  auto ids = all;
  ids.erase(victim);
  expect_blame(ids);
  expect_one_callback_each();
}

TEST(ALoss, IsKnownToIdleWorkersAndShutdownWaitsForAllSurvivors) {
  Cluster job(4);
  job.join();
  job[3].signal(SIGKILL);
  const Stopwatch clock;
  for (const int rank : {0, 1, 2}) job[rank].await("callback for worker3");
  EXPECT_TRUE(clock.is_within(kToNoticeDeath));
  const auto ids = job.start({0, 1}, "shutdown");
  job.await_key("round/1/1");
  EXPECT_TRUE(job[2].ask("call 1").is_ok());
  EXPECT_TRUE(job[2].ask("call 0").is_ok());
  EXPECT_TRUE(job[2].ask("shutdown").blames(3));
  for (const auto& [rank, id] : ids) EXPECT_TRUE(job[rank].answer(id).blames(3));
}

TEST(ALoss, IsBlamedOnTheVictimThoughRankZeroExitsOverIt) {
  for (int round = 0; round < 5; ++round) {
    Cluster job(4);
    job.join();
    job[0].tell("0 barrier\n0 return");
    const auto ids = job.start({1, 2}, "barrier");
    job[3].signal(SIGKILL);
    for (const auto& [rank, id] : ids) EXPECT_TRUE(job[rank].answer(id).blames(3));
  }
}

TEST(ALoss, OfACallerCancelsItsHandlers) {
  Cluster job(2);
  job.join();
  job[1].start("hold 0");
  job[0].await("holding");
  job[1].signal(SIGKILL);
  EXPECT_TRUE(job[0].ask("shutdown").blames(1));
}

class LosingOver : public testing::TestWithParam<std::string> {
 protected:
  const Environment transport{{"ROLLCALL_TRANSPORT", GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(Transport, LosingOver, testing::Values("shm", "tcp", "capnp"),
                         [](const auto& info) { return info.param; });

TEST_P(LosingOver, AServerInTheMiddleOfAPush) {
  Cluster job(4, transport);
  job.join();
  const auto pushes = job.start({0, 2}, "push 1");
  const int barrier = job[3].start("barrier");
  job[1].await("being pushed to");
  job[1].signal(SIGKILL);
  const Stopwatch clock;
  for (const auto& [rank, id] : pushes) EXPECT_TRUE(job[rank].answer(id).blames(1));
  EXPECT_TRUE(job[3].answer(barrier).blames(1));
  EXPECT_TRUE(clock.is_within(kToNoticeDeath));
  for (const auto& [rank, id] : job.start({0, 2, 3}, "shutdown")) EXPECT_TRUE(job[rank].answer(id).blames(1));
}

TEST_P(LosingOver, AFrozenWorkerThatComesBackAndIsToldSo) {
  Cluster job(3, transport + kImpatient);
  job.join();
  const int held = job[2].start("hold 1");
  job[1].await("holding");
  const int push = job[1].start("push 2");
  job[2].await("being pushed to");
  job[2].freeze();
  EXPECT_TRUE(job[1].answer(push).blames(2));
  job[2].signal(SIGCONT);
  EXPECT_TRUE(job[2].answer(held).is("worker_lost", {"this worker", "silent"}));
  EXPECT_TRUE(job[2].ask("call 0").is("worker_lost", {"this worker"}));
  EXPECT_TRUE(job[2].ask("shutdown-allow-lost").blames(2));
  EXPECT_EQ(job[0].ask("alive 2").text, "no");
  EXPECT_EQ(job[0].ask("alive 1").text, "yes");
}

TEST_P(LosingOver, OnlyConnectionsFailsTheirCallsAndNothingElse) {
  Cluster job(3, transport);
  job.join();
  const int held = job[1].start("hold 2");
  job[2].await("holding");
  job[2].ask(concat("break ", job.master_port()));
  EXPECT_TRUE(job[1].answer(held).is("unavailable", {"'worker2'", "may or may not have run"}));
  EXPECT_TRUE(job.works_to_the_end());
  EXPECT_EQ(job[2].count("holding"), 1);
}

TEST(AFrozenRankZero, ThatComesBackLearnsThatTheJobIsOver) {
  Cluster job(3, kImpatient);
  job.join();
  job[0].freeze();
  for (const int rank : {1, 2}) job[rank].await("callback for worker0");
  job[0].signal(SIGCONT);
  EXPECT_TRUE(job[0].ask("barrier").is("worker_lost", {"has given it up for lost"}));
  EXPECT_TRUE(job[0].ask("shutdown").is("worker_lost"));
  EXPECT_TRUE(job[1].ask("call 2").is_ok());
}

TEST(ALostStore, FailsBarriersAndShutdownAsUnavailableButNoCall) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    Cluster job(3, kImpatient, StoreHost::separate);
    job.join();
    const int barrier = job[1].start("barrier");
    job.await_key("round/1/1");
    job.store().signal(signal);
    const Stopwatch clock;
    EXPECT_TRUE(job[1].answer(barrier).is("unavailable", {"store"}));
    EXPECT_TRUE(clock.is_within(signal == SIGKILL ? kToNoticeDeath : kToNoticeSilence));
    EXPECT_TRUE(job.all_do("call 2"));
    // Those that follow rank 0 out must not take it for the cause.
    for (const int rank : {0, 1, 2})
      EXPECT_TRUE(job[rank].ask("shutdown-allow-lost").is("unavailable", {"store"}));
  }
}

TEST(KeepGoing, LetsTheSurvivorsFinish) {
  Process run(run_script(
      {"-n", "3", "--keep-going"},
      concat("if [ $ROLLCALL_RANK = 1 ]; then printf '1 join\\n2 barrier\\n'; else printf '1 join\\n"
             "2 barrier\\n3 barrier\\n4 call 2\\n5 shutdown-allow-lost\\n'; fi | ",
             built_program("scripted_worker"))));
  EXPECT_TRUE(ends_with(run, 0, {"[0] #3 worker_lost|worker1", "[0] #4 ok", "[0] #5 ok", "[2] #5 ok"}));
}

// Ranks 1 to 32 are under rank 0, and 33 and up under rank 1.
constexpr int kTwoLevels = 36;

// So many workers need longer to get a turn on a small machine.
constexpr Duration kTreeTimeout = kPeerTimeout + 1s;

TEST(AWatchTree, OfTwoLevelsLosesAnInnerWorkerAndThenItsChild) {
  LocalJob job(kTwoLevels);
  std::array<std::atomic<int>, kTwoLevels> callbacks{};
  job.each(
      [&](Agent& agent) { agent.on_worker_lost([&](const WorkerInfo& lost) { ++callbacks[lost.rank]; }); });
  job.join();
  int survivors = kTwoLevels;
  for (const int victim : {35, 1, 34}) {
    job.drop(victim);
    --survivors;
    const Stopwatch clock;
    await_condition("the callbacks", [&] { return callbacks[victim] >= survivors; });
    EXPECT_TRUE(clock.is_within(kToNoticeDeath));
  }
  job.each([](Agent& agent) {
    if (agent.is_initialized()) {
      EXPECT_ERROR(agent.shutdown(), worker_lost, "'worker35'", "'worker1'", "'worker34'");
    }
  });
  int total = 0;
  for (const auto& count : callbacks) total += count;
  EXPECT_EQ(total, 3 * kTwoLevels - 6);
}

// The victims are processes, and the rest are agents in this one.
void freeze_in_a_tree(const std::vector<int>& victims) {
  Cluster frozen(kTwoLevels, {{"ROLLCALL_PEER_TIMEOUT", std::to_string(kTreeTimeout.count())}});
  std::vector<Agent> agents;
  for (int rank = 0; rank < kTwoLevels; ++rank) {
    if (std::ranges::count(victims, rank) != 0) {
      frozen.add(rank).start("join");
    } else {
      agents.emplace_back(Options{.rank = rank,
                                  .world_size = kTwoLevels,
                                  .master_endpoint = concat("127.0.0.1:", frozen.master_port()),
                                  .peer_timeout = kTreeTimeout});
    }
  }
  in_parallel(static_cast<int>(agents.size()), [&](int i) { agents[i].join(); });
  for (const int victim : victims) frozen[victim].freeze();
  const Stopwatch clock;
  for (Agent& agent : agents) {
    for (const int victim : victims) await_condition("a loss", [&] { return !agent.is_alive(victim); });
  }
  EXPECT_TRUE(clock.is_within(kTreeTimeout + 2s));
  for (Agent& agent : agents) {
    for (const Agent& other : agents) EXPECT_TRUE(agent.is_alive(other.rank()));
  }
  in_parallel(static_cast<int>(agents.size()), [&](int i) { agents[i].shutdown({.allow_lost = true}); });
}

TEST(AWatchTree, FindsAFrozenLeaf) { freeze_in_a_tree({34}); }
TEST(AWatchTree, FindsAnInnerWorkerAndItsChildFrozenTogether) { freeze_in_a_tree({1, 34}); }
TEST(AWatchTree, FindsRankZeroFrozen) { freeze_in_a_tree({0}); }

}  // namespace
}  // namespace rollcall::test
