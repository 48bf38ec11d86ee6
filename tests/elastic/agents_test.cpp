// The interface of elastic jobs, with agents in this process, where a test can stop them at exact points.
#include <atomic>

#include "failure/cluster.h"
#include "support/errors.h"
#include "support/job.h"

struct Keepsake {
  int value() const { return 1; }
};
ROLLCALL_REGISTER_CLASS(Keepsake, Keepsake(), value);

namespace rollcall::test {
namespace {

constexpr Function<int()> kWho{"who"};
constexpr Function<std::vector<int>(int)> kProduce{"produce"};
constexpr Function<int()> kSlow{"slow"};

class ElasticAgents : public testing::TestWithParam<std::string> {
 protected:
  void found(int size, const std::string& transport = "") {
    transport_ = transport;
    job_.emplace(size, [this](Options& options) { adjust(options); });
    job_->each([](Agent& agent) { agent.serve(kWho, [] { return rank(); }); });
    job_->join();
  }

  Agent latecomer(const std::string& name) {
    Options options{.name = name, .master_endpoint = job_->master()};
    adjust(options);
    return Agent(options);
  }

  void adjust(Options& options) const {
    options.transport = transport_;
    options.elastic = true;
    options.peer_timeout = peer_timeout_;
    options.rejoin_timeout = 0s;
  }

  Agent& worker(int rank) { return (*job_)[rank]; }

  static void await_wait(const Agent& agent, const std::string& kind) {
    await_condition(kind,
                    [&] { return std::ranges::count(agent.stats().waits, kind, &Stats::Wait::kind) > 0; });
  }

  std::string transport_;
  std::optional<Duration> peer_timeout_;
  std::optional<LocalJob> job_;
};
using Leaving = ElasticAgents;
INSTANTIATE_TEST_SUITE_P(Over, Leaving, testing::Values("shm", "tcp", "capnp"),
                         [](const auto& each) { return each.param; });

TEST_P(Leaving, FinishesEarlierCallsAndRefusesNewOnes) {
  found(2, GetParam());
  Event started;
  Event may_return;
  const Promise<int> answer;
  worker(0).serve(kSlow, [&] { return answer.future(); });
  worker(1).serve(kSlow, [&] {
    started.set();
    may_return.wait();
    return rpc_sync(0, kWho) + rpc_sync(1, kWho);
  });
  const Future<int> incoming = worker(0).rpc_async(1, kSlow);
  const Future<int> outgoing = worker(1).rpc_async(0, kSlow);
  started.wait();
  auto leaving = std::async(std::launch::async, [&] { worker(1).leave(); });
  await_wait(worker(1), "leave");

  EXPECT_ERROR(worker(1).rpc_sync(0, kWho), not_initialized);
  EXPECT_ERROR(worker(0).rpc_sync(1, kWho), worker_lost, "'worker1'", "has left", "did not run");
  EXPECT_FALSE(worker(0).is_alive(1));
  EXPECT_ERROR(worker(0).wait_for_worker(to(1).timeout(1ms)), timeout, "'worker1'");
  may_return.set();
  EXPECT_EQ(incoming.wait(), 1);
  answer.set_value(7);
  leaving.get();
  EXPECT_EQ(outgoing.wait(), 7);
  EXPECT_FALSE(worker(1).is_initialized());

  worker(1).serve(kWho, [] { return incarnation(); });
  worker(1).join();
  worker(0).wait_for_worker(1);
  EXPECT_EQ(worker(0).rpc_sync(1, kWho), 1);
  job_->shutdown();
}

// The large results are still being written when the last handler returns.
TEST_P(Leaving, LosesNoReply) {
  found(3, GetParam());
  constexpr int kCalls = 40;
  std::atomic<int> produced{0};
  Event has_produced;
  worker(2).serve(kProduce, [&](int size) {
    std::vector<int> result(size, 1);
    if (++produced == kCalls) has_produced.set();
    return result;
  });
  std::vector<Future<std::vector<int>>> calls(kCalls);
  for (int i = 0; i < kCalls; ++i)
    calls[i] = worker(i % 2).rpc_async(2, kProduce, i < kCalls - 4 ? 1 : 2 << 20);
  auto hammering = std::async(std::launch::async, [&] {
    has_produced.wait();
    int answered = 0;
    EXPECT_ERROR(for (;; ++answered) worker(1).rpc_sync(2, kProduce, 1), worker_lost, "has left");
    return answered;
  });
  has_produced.wait();
  worker(2).leave();
  for (const auto& call : calls) EXPECT_NO_THROW(call.wait());
  EXPECT_EQ(kCalls + hammering.get(), produced);
}

TEST_F(ElasticAgents, MayLeaveRightAfterACollectiveAndFailTheNext) {
  found(2);
  auto leaving = std::async(std::launch::async, [&] {
    worker(1).broadcast(std::vector<int>(1 << 20, 3), 1);
    worker(1).leave();
  });
  EXPECT_EQ(worker(0).broadcast(std::vector<int>(), 1), std::vector<int>(1 << 20, 3));
  EXPECT_ERROR(worker(0).all_gather(1), worker_lost, "'worker1'", "has left");
  leaving.get();
}

// The first to finish is gone while the others are still passing pieces round the ring.
TEST_F(ElasticAgents, FinishACollectiveThatALeaverHasDoneItsPartOf) {
  for (int round = 0; round < 3; ++round) {
    found(4);
    job_->each([](Agent& agent) {
      std::vector<int> values(1 << 18, 1);
      EXPECT_NO_THROW(agent.all_reduce(values));
      EXPECT_EQ(values.back(), 4);
      if (agent.rank() != 0) agent.leave();
    });
  }
}

TEST_F(ElasticAgents, GiveUpAResultThatNeedsACallWhichLeavingRefuses) {
  peer_timeout_ = kPeerTimeout;
  found(2);
  const Promise<int> all_have_come;
  Event first_has_come;
  worker(1).serve(kSlow, [&] {
    first_has_come.set();
    return all_have_come.future();
  });
  const Future<int> first = worker(0).rpc_async(1, kSlow);
  first_has_come.wait();
  auto leaving = std::async(std::launch::async, [&] { worker(1).leave(); });
  await_wait(worker(1), "leave");
  EXPECT_ERROR(worker(0).rpc_sync(1, kSlow), worker_lost, "did not run");
  EXPECT_ERROR(first.wait(), worker_lost, "has left", "before the result");
  leaving.get();
  all_have_come.set_value(0);
}

TEST_F(ElasticAgents, KnowOfALeaverThatACollectiveHasFailedOver) {
  found(2);
  const Promise<int> answer;
  worker(0).serve(kSlow, [&] { return answer.future(); });
  const Future<int> keeps_it_here = worker(1).rpc_async(0, kSlow);
  auto leaving = std::async(std::launch::async, [&] { worker(1).leave(); });
  EXPECT_ERROR(worker(0).all_gather(1), worker_lost, "'worker1'", "has left");
  EXPECT_FALSE(worker(0).is_alive(1));
  answer.set_value(0);
  leaving.get();
}

// A reference from a larger job stands in for one to a worker that has only just been added.
TEST_F(ElasticAgents, TakeAnUnknownOwnerForOneThatTheyHaveYetToHearOf) {
  constexpr Function<void(RRef<Keepsake>)> kKeep{"keep"};
  LocalJob larger(3);
  larger.join();
  found(2);
  worker(1).serve(kKeep, [](const RRef<Keepsake>&) {});
  EXPECT_ERROR(worker(0).rpc_sync(1, kKeep, larger[0].remote<Keepsake>(2)), unavailable, "rank 2");
}

TEST_F(ElasticAgents, CannotLeaveFromAHandler) {
  found(2);
  worker(1).serve(kSlow, [] {
    EXPECT_ERROR(leave(), invalid_argument, "handler");
    return 5;
  });
  EXPECT_EQ(worker(0).rpc_sync(1, kSlow), 5);
  EXPECT_EQ(worker(0).rpc_sync(1, kWho), 1);
}

TEST_F(ElasticAgents, CallALatecomerAsSoonAsTheyHearOfIt) {
  found(3);
  for (int round = 0; round < 6; ++round) {
    Agent late = latecomer("late");
    late.serve(kWho, [&] {
      // Asked on a thread that is not the pool's, for which the agent is in no job until join() is done.
      return std::async(std::launch::async, [&] { return late.incarnation(); }).get();
    });
    auto joining = std::async(std::launch::async, [&] { late.join(); });
    job_->each([&](Agent& agent) { EXPECT_EQ(agent.rpc_sync(agent.wait_for_worker("late"), kWho), round); });
    joining.get();
    late.leave();
    job_->each([](Agent& agent) { EXPECT_ERROR(agent.rpc_sync("late", kWho), worker_lost, "has left"); });
  }
}

TEST_F(ElasticAgents, RunCallbacksInOrderAndReplayWhatStillHolds) {
  found(2);
  std::vector<std::string> events;  // Callbacks take turns, so it needs no lock.
  Event may_go_on;
  Event has_heard_all;
  worker(0).on_worker_lost([&](const WorkerInfo& lost, int incarnation) {
    may_go_on.wait();
    events.push_back(concat("lost ", lost.name, incarnation));
  });
  // Each of these forms must compile, and do without the incarnation.
  worker(0).on_worker_joined([&](const auto& joined) { events.push_back("joined " + joined.name); });
  worker(0).on_worker_lost([](const auto&... arguments) { static_assert(sizeof...(arguments) == 1); });
  worker(0).on_worker_joined(std::function<void(WorkerInfo)>([&](const WorkerInfo& joined) {
    if (joined.name == "last") has_heard_all.set();
  }));
  EXPECT_ERROR(worker(0).on_worker_joined(nullptr), invalid_argument, "on_worker_joined");
  EXPECT_ERROR(worker(0).on_worker_lost(std::function<void(const WorkerInfo&, int)>()), invalid_argument);

  for (int i = 0; i < 2; ++i) {
    Agent guest = latecomer("guest");
    guest.join();
    guest.leave();
  }
  Agent last = latecomer("last");
  last.join();
  may_go_on.set();
  has_heard_all.wait();
  EXPECT_EQ(events, (Words{"joined guest", "lost guest0", "joined guest", "lost guest1", "joined last"}));

  events.clear();
  Event has_replayed;
  worker(0).on_worker_lost(
      [&](const WorkerInfo& lost, int incarnation) { events.push_back(concat(lost.name, incarnation)); });
  const CallbackId id = worker(0).on_worker_joined([&](const WorkerInfo& joined) {
    events.push_back(joined.name);
    has_replayed.set();
  });
  has_replayed.wait();
  worker(0).remove_callback(id);
  EXPECT_EQ(events, (Words{"guest1", "last"}));

  const Stats stats = last.stats();
  ASSERT_EQ(stats.lost.size(), 1U);
  EXPECT_TRUE(stats.is_elastic && stats.leader == 0 && stats.lost[0].has_left &&
              stats.lost[0].incarnation == 1);
  last.leave();
  job_->shutdown();  // Before `events` goes.
}

TEST_F(ElasticAgents, WaitForAWorkerVisiblyUntilTheyGo) {
  found(2);
  EXPECT_ERROR(worker(1).wait_for_worker(-1), unknown_worker);
  EXPECT_ERROR(worker(1).wait_for_worker(to(9).timeout(1ms)), timeout, "rank 9");
  auto waiting = std::async(std::launch::async, [&] { worker(1).wait_for_worker("nobody"); });
  await_wait(worker(1), "worker");
  EXPECT_EQ(worker(1).stats().waits.at(0).text, "for a worker named 'nobody' to join");
  worker(1).leave();
  EXPECT_ERROR(waiting.get(), not_initialized, "'nobody'");
}

TEST(ElasticSettings, AreCheckedAndLeaveAJobOfOneAlone) {
  EXPECT_ERROR(Agent({.rejoin_timeout = -1s}).join(), invalid_argument, "rejoin_timeout");
  EXPECT_ERROR(Agent({.rank = 2, .world_size = 3, .elastic = true}).join(), invalid_argument, "master");
  {
    const ScopedEnvironment variables(Environment{{"ROLLCALL_ELASTIC", "perhaps"}});
    EXPECT_ERROR(Agent().join(), invalid_argument, "ROLLCALL_ELASTIC", "perhaps");
  }
  {
    const ScopedEnvironment variables(
        Environment{{"ROLLCALL_ELASTIC", "On"}, {"ROLLCALL_MASTER", "127.0.0.1:1"}});
    EXPECT_EQ(launch_info().rank, -1);
  }
  Agent alone({.elastic = true});
  alone.join();
  EXPECT_FALSE(alone.joined_late());
  EXPECT_EQ(alone.live_workers().size(), 1U);
  alone.shutdown();
}

}  // namespace
}  // namespace rollcall::test
