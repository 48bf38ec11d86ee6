#include <gmock/gmock.h>
#include <malloc.h>
#include <rollcall/detail/sanitizers.h>
#include <rollcall/rollcall.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;
using Ranks = std::vector<int>;

// Agents of an elastic job, on a store that outlives any of them.
class ElasticLocalJob : public LocalJob {
 public:
  explicit ElasticLocalJob(int size, Duration rejoin_timeout = 0s)
      : ElasticLocalJob(size, {.worker_endpoint = "127.0.0.1:0",
                               .store = std::make_shared<MemoryStore>(),
                               .elastic = true,
                               .rejoin_timeout = rejoin_timeout}) {}

  Agent latecomer(int rank) const {
    Options options = options_;
    options.rank = rank;
    options.world_size = rank + 1;
    Agent agent(options);
    agent.join();
    return agent;
  }

  void replace(int rank) {
    drop(rank);
    (*this)[rank] = latecomer(rank);
  }

 private:
  ElasticLocalJob(int size, const Options& common)
      : LocalJob(size,
                 [&](Options& options) {
                   const std::optional<int> rank = options.rank;
                   options = common;
                   options.rank = rank;
                   options.world_size = size;
                 }),
        options_(common) {
    join();
  }

  const Options options_;
};

// Regroups, and proves that all who are in the group have the same one.
Group regroup_as(Agent& agent, const Ranks& expected, int min_size = 1) {
  Group group = agent.regroup("g", min_size);
  EXPECT_EQ(group.ranks(), expected);
  EXPECT_EQ(group.all_gather(agent.rank()), expected);
  return group;
}

std::future<Group> start_regroup_as(Agent& agent, const Ranks& expected, int min_size = 1) {
  return std::async(std::launch::async, [=, &agent] { return regroup_as(agent, expected, min_size); });
}

Stats::Wait await_regroup_wait(Agent& agent, const std::string& text) {
  for (;; std::this_thread::sleep_for(2ms)) {
    for (const Stats::Wait& wait : agent.stats().waits) {
      if (wait.kind == "regroup" && wait.text == text) return wait;
    }
  }
}

void await_no_open_calls(Agent& agent) {
  while (!agent.stats().oldest_calls.empty()) std::this_thread::sleep_for(2ms);
}

TEST(Regroup, GivesAllTheSameGroupAgainAndAgain) {
  for (const int size : {1, 7}) {
    LocalJob job(size);
    job.join();
    Ranks all(size);
    std::iota(all.begin(), all.end(), 0);
    job.each([&](Agent& agent) {
      const Group other = agent.regroup("another name");
      for (int step = 0; step < 20; ++step)
        EXPECT_EQ(regroup_as(agent, all).local_host_gather(1).size(), size);
      EXPECT_EQ(other.all_gather(agent.rank()), all);
      EXPECT_EQ(agent.all_gather(agent.rank()), all);
    });
  }
}

// A member that has waited in vain for a message that is sent ahead asks for it with a call.
TEST(Regroup, RenewsWhicheverMemberComesLate) {
  LocalJob job(2);
  job.join();
  job.each([](Agent& agent) { regroup_as(agent, {0, 1}); });
  for (const int late : {0, 1, 1, 0, 0, 1}) {
    Agent& punctual = job[1 - late];
    const std::uint64_t calls = punctual.stats().peers.at(0).calls;
    std::future<Group> waiting = start_regroup_as(punctual, {0, 1});
    while (punctual.stats().peers.at(0).calls == calls) std::this_thread::yield();
    regroup_as(job[late], {0, 1});
    waiting.get();
  }
}

TEST(Regroup, WaitsForTheExpectedAndSaysSo) {
  LocalJob job(4);
  job.join();
  for (int round = 0; round < 2; ++round) {  // The first forms the group, and the second tries to renew it.
    std::vector<std::future<Group>> groups;
    for (const int rank : {1, 0}) groups.push_back(start_regroup_as(job[rank], {0, 1, 2, 3}));
    await_regroup_wait(job[1], "in regroup 'g' for ranks 2-3");
    EXPECT_ERROR(job[1].regroup("g"), invalid_argument, "'g'", "another thread");
    groups.push_back(start_regroup_as(job[2], {0, 1, 2, 3}));
    EXPECT_EQ(await_regroup_wait(job[2], "in regroup 'g' for rank 3").peer, 3);
    regroup_as(job[3], {0, 1, 2, 3});
  }
  EXPECT_ERROR(job[0].regroup("g", 0), invalid_argument, "min_size is 0");
}

TEST(Regroup, WorkersInShutdownHoldNobodyUp) {
  LocalJob job(4);
  job.join();
  job.each([](Agent& agent) {
    if (agent.rank() != 0) regroup_as(agent, {1, 2, 3});
    if (agent.rank() >= 2) {
      regroup_as(agent, {2, 3});
      EXPECT_ERROR(agent.regroup("g", 3), unavailable, "needs 3 workers", "no other can join");
      regroup_as(agent, {2, 3}, 2);
    }
    agent.shutdown();
    EXPECT_ERROR(agent.regroup("g"), not_initialized);
  });
}

TEST(Regroup, AWaitEndsWhenItsOwnWorkerGoes) {
  LocalJob job(3);
  job.join();
  // This min_size keeps rank 1 out of the others' group, even if they come before the news of its shutdown().
  auto waiting = std::async(std::launch::async, [&] { job[1].regroup("g", 4); });
  await_regroup_wait(job[1], "in regroup 'g' for ranks 0, 2");
  auto leaving = std::async(std::launch::async, [&] { job[1].shutdown(); });
  EXPECT_ERROR(waiting.get(), unavailable, "this worker is in shutdown()");
  in_parallel(2, [&](int i) {
    regroup_as(job[2 * i], {0, 2});
    job[2 * i].shutdown();
  });
}

Ranks regroup_in_handler() { return regroup("g").all_gather(rank()); }
ROLLCALL_REGISTER(regroup_in_handler);

TEST(Regroup, AHandlerMayWaitInItUntilItsAgentIsDestroyed) {
  LocalJob job(2);
  job.join();
  EXPECT_THAT(wait_all(job[0].rpc_all(regroup_in_handler)), testing::Each(Ranks{0, 1}));
  const Future<Ranks> call = job[0].rpc_async(1, regroup_in_handler);
  await_regroup_wait(job[1], "in regroup 'g' for rank 0");
  job.drop(1);
  EXPECT_THROW(call.wait(), Error);
}

TEST(Regroup, EnteringFailsWhatThisMemberHasNotBegun) {
  LocalJob job(3);
  job.join();
  job.each([](Agent& agent) {
    const Group first = agent.regroup("g");
    std::vector<int> begun(100'000, 1);
    const Future<void> under_way = first.all_reduce_async(begun);
    if (agent.rank() != 2) {
      EXPECT_ERROR(first.all_gather(1), unavailable, "worker2", "called regroup() instead");
    }
    regroup_as(agent, {0, 1, 2});
    under_way.wait();
    EXPECT_THAT(begun, testing::Each(3));
    EXPECT_ERROR(first.barrier(), unavailable, "regroup()");
    EXPECT_ERROR(first.local_host_gather(1), unavailable, "regroup()");
  });
}

// Sanitizers replace malloc, whose figures this needs.
#if !ROLLCALL_DETAIL_ASAN && !ROLLCALL_DETAIL_TSAN
TEST(Regroup, OnEveryStepLeavesMemoryFlat) {
  LocalJob job(3);
  job.join();
  const auto run = [&](int steps) {
    job.each([&](Agent& agent) {
      for (int step = 0; step < steps; ++step) {
        const Group group = agent.regroup("g");
        group.barrier();
        if (agent.rank() != step % 3) {
          EXPECT_ERROR(group.barrier(), unavailable);
        }
      }
      regroup_as(agent, {0, 1, 2});
    });
  };
  const auto heap = [] { return static_cast<std::int64_t>(::mallinfo2().uordblks); };
  run(50);
  const std::int64_t before = heap();
  run(1000);
  // Each pool thread keeps the memory of some calls for reuse, until it ends for lack of work.
  constexpr std::int64_t kMostGrowth = 600'000;  // Keeping each group's history would take over twice that.
  const detail::TimePoint deadline = detail::deadline_after(10s);
  while (heap() - before >= kMostGrowth && detail::Clock::now() < deadline) std::this_thread::sleep_for(50ms);
  EXPECT_LT(heap() - before, kMostGrowth);
}
#endif

TEST(Regroup, ALatecomerCountsFromItsFirstCall) {
  ElasticLocalJob job(2);
  Agent added = job.latecomer(3);
  job.each([](Agent& agent) { regroup_as(agent, {0, 1}); });
  EXPECT_ERROR(added.world(), invalid_argument, "regroup");
  std::future<Group> joining = start_regroup_as(added, {0, 1, 3});
  await_regroup_wait(added, "in regroup 'g' for ranks 0-1");
  job.each([](Agent& agent) {
    regroup_as(agent, {0, 1, 3});
    EXPECT_EQ(agent.all_gather(agent.rank()), (Ranks{0, 1}));
    EXPECT_ERROR(agent.group({0, 2}), unknown_worker);
  });
  joining.get();
  std::future<Ranks> pair = std::async([&] { return added.group({1, 3}).all_gather(3); });
  EXPECT_EQ(job[1].group({1, 3}).all_gather(1), (Ranks{1, 3}));
  pair.get();

  std::future<Group> first = start_regroup_as(job[0], {0, 1});
  std::future<Group> second = start_regroup_as(job[1], {0, 1});
  await_regroup_wait(job[1], "in regroup 'g' for rank 3");
  added.leave();
}

TEST(Regroup, ALatecomerThatWantsALargerGroupStopsNobody) {
  ElasticLocalJob job(1);
  regroup_as(job[0], {0});
  Agent first = job.latecomer(1);
  std::future<Group> joining = start_regroup_as(first, {0, 1, 2}, 3);
  await_regroup_wait(first, "in regroup 'g' for rank 0");
  for (int step = 0; step < 3; ++step) regroup_as(job[0], {0});
  Agent second = job.latecomer(2);
  std::future<Group> completing = start_regroup_as(second, {0, 1, 2});
  await_regroup_wait(second, "in regroup 'g' for rank 0");
  regroup_as(job[0], {0, 1, 2});
  joining.get();
  completing.get();
  first.leave();
  second.leave();
}

TEST(Regroup, TheCoordinatorMayLeaveWhileOthersWait) {
  ElasticLocalJob job(3);
  std::future<Group> first = start_regroup_as(job[1], {1, 2});
  await_regroup_wait(job[1], "in regroup 'g' for ranks 0, 2");
  job[0].leave();
  regroup_as(job[2], {1, 2});
}

TEST(Regroup, MinSizeWaitsForALatecomerButNotForEver) {
  ElasticLocalJob job(2, 300ms);
  job.drop(0);
  std::future<Group> waiting = start_regroup_as(job[1], {0, 1}, 2);
  await_regroup_wait(job[1], "in regroup 'g' for 1 more worker");
  job[0] = job.latecomer(0);
  regroup_as(job[0], {0, 1});
  waiting.get();

  job.each([](Agent& agent) {
    if (agent.rank() == 0) {
      const auto start = detail::Clock::now();
      EXPECT_ERROR(agent.regroup("g", 2), unavailable, "needs 2 workers", "rejoin_timeout, 300 ms");
      EXPECT_GE(detail::Clock::now() - start, 300ms);
    }
    agent.shutdown();
  });
}

int rank_of_callee() { return rank(); }
ROLLCALL_REGISTER(rank_of_callee);

TEST(Regroup, AGroupThatHeldALostProcessStaysFailed) {
  ElasticLocalJob job(3);
  std::array<std::optional<Group>, 3> regrouped;
  job.each([&](Agent& agent) { regrouped[agent.rank()] = regroup_as(agent, {0, 1, 2}); });
  const Group pair = job[1].group({0, 1});
  std::vector<int> data(3);
  const Future<void> waiting = job[2].all_reduce_async(data);
  job.replace(0);
  EXPECT_ERROR(waiting.wait(), worker_lost, "worker0");
  for (const int rank : {1, 2}) job[rank].wait_for_worker(0);
  EXPECT_ERROR(regrouped[1]->barrier(), worker_lost, "worker0");
  EXPECT_ERROR(pair.barrier(), worker_lost, "worker0");
  EXPECT_ERROR(pair.rpc_all(rank_of_callee)[0].wait(), worker_lost, "worker0");
  EXPECT_ERROR(job[1].world().barrier(), worker_lost, "worker0");
}

TEST(Regroup, SuccessorsWorkInNewGroupsAndLeaveNothingOpen) {
  ElasticLocalJob job(3);
  for (const int victim : {2, 0, 0, 1}) {
    job.each([](Agent& agent) {
      regroup_as(agent, {0, 1, 2}, 3);
      EXPECT_EQ(agent.group({0, 1, 2}).all_gather(agent.rank()), (Ranks{0, 1, 2}));
    });
    // Only one member begins this, and no other ever will.
    std::vector<int> data(3);
    const Future<void> orphan = job[(victim + 1) % 3].group({0, 1, 2}).all_reduce_async(data);
    job.replace(victim);
    EXPECT_ERROR(orphan.wait(), worker_lost);
    job.each(await_no_open_calls);
  }
}

}  // namespace
}  // namespace rollcall::test
