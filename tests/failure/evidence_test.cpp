// Only evidence loses a worker, ends the use of a store, or lets a job take another's keys over.
#include <rollcall/store.h>

#include <algorithm>
#include <future>

#include "cluster.h"
#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {
namespace {

// The URL's scheme, and where the store runs.
class AStoreConnection : public testing::TestWithParam<std::pair<std::string, StoreHost>> {};

INSTANTIATE_TEST_SUITE_P(To, AStoreConnection,
                         testing::Values(std::pair("tcp", StoreHost::rank_zero),
                                         std::pair("tcp", StoreHost::separate),
                                         std::pair("c10d", StoreHost::separate)),
                         [](const auto& info) {
                           return info.param.first +
                                  (info.param.second == StoreHost::separate ? "Separate" : "InRankZero");
                         });

TEST_P(AStoreConnection, ThatIsResetGoesUnnoticed) {
  Cluster job(3, {}, GetParam().second);
  Environment master;
  if (GetParam().first == "c10d") master["ROLLCALL_MASTER"] = concat("c10d://127.0.0.1:", job.master_port());
  for (const int rank : job.ranks_but()) job.add(rank, master);
  const auto reset = [&](int rank) {
    EXPECT_NE(job[rank].ask(concat("reset ", job.master_port())).text, "0");
  };

  auto ids = job.start({0, 1}, "join");
  job.await_key("member/1");
  for (const int rank : {0, 1}) reset(rank);
  ids[2] = job[2].start("join");
  for (const auto& [rank, id] : ids) ASSERT_TRUE(job[rank].answer(id).is_ok());

  for (const int rank : job.ranks_but()) reset(rank);
  ASSERT_TRUE(job.all_do("barrier"));

  ids = job.start({0, 1}, "shutdown");
  job.await_key("round/2/1");
  for (const int rank : {0, 1}) reset(rank);
  EXPECT_TRUE(job[2].ask("call 1").is_ok());
  ids[2] = job[2].start("shutdown");
  for (const auto& [rank, id] : ids) EXPECT_TRUE(job[rank].answer(id).is_ok());
  for (const int rank : job.ranks_but()) EXPECT_EQ(job[rank].count("[warning]"), 0) << job[rank].output();
}

TEST(AProxysConnection, ThatIsResetGoesUnnoticed) {
  Cluster job(3, {}, StoreHost::separate);
  for (const int rank : job.ranks_but())
    job.add(rank, {{"ROLLCALL_MASTER", concat("parallel://127.0.0.1:", job.master_port(), "?hosted=true")}});
  job.join();
  auto ids = job.start({0, 1}, "barrier");
  job.await_key("round/1/1");
  int resets = 0;
  for (const int rank : job.ranks_but())
    resets += std::stoi(job[rank].ask(concat("reset ", job.master_port())).text);
  EXPECT_GE(resets, 1);
  ids[2] = job[2].start("barrier");
  for (const auto& [rank, id] : ids) EXPECT_TRUE(job[rank].answer(id).is_ok());
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(AStore, ThatComesBackWithoutItsKeysIsNotTakenForTheSame) {
  Cluster job(2, {}, StoreHost::separate);
  job.join();
  job.store().signal(SIGKILL);
  job.store().wait();
  const TcpStore empty({.endpoint = concat("127.0.0.1:", job.master_port()), .is_master = true});
  for (const int rank : {0, 1})
    EXPECT_TRUE(job[rank].ask("barrier").is("unavailable", {"does not have this job's keys"}));
}

TEST(AStore, ThatIsFrozenDoesNotDelayTheNewsOfADeath) {
  Cluster job(3, {}, StoreHost::separate);
  job.join();
  job.store().signal(SIGSTOP);
  job[2].signal(SIGKILL);
  const Stopwatch clock;
  for (const int rank : {0, 1}) job[rank].await("callback for worker2");
  EXPECT_TRUE(clock.is_within(kToNoticeDeath));
  job.store().signal(SIGCONT);
  for (const auto& [rank, id] : job.start({0, 1}, "shutdown")) EXPECT_TRUE(job[rank].answer(id).blames(2));
}

TEST(AMiddlebox, ThatForgetsAStoreConnectionOnlyDelaysTheNextBarrier) {
  REQUIRE_NETWORK();
  REQUIRE_PROGRAMS("ss");
  const Network network(2);
  Cluster job(network, 2, {{"ROLLCALL_PEER_TIMEOUT", "3"}});
  job.join();
  const std::string local = network.shell(1, "ss -Htn state established dport = :29500 | awk '{print $3}'");
  network.drop_input(0, concat("tcp sport ", std::stoi(local.substr(local.rfind(':') + 1))));
  EXPECT_TRUE(job.all_do("barrier"));
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(AnOutage, OfFourFifthsOfTheTimeoutLosesNobody) {
  REQUIRE_NETWORK();
  const Network network(2);
  Cluster job(network, 2, {{"ROLLCALL_PEER_TIMEOUT", "10"}});
  job.join();
  const int barrier = job[0].start("barrier");
  network.drop_for(1, 8s);
  std::this_thread::sleep_for(12s);
  EXPECT_TRUE(job[1].ask("barrier").is_ok());
  EXPECT_TRUE(job[0].answer(barrier).is_ok());
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(AFirewall, ThatSendsResetsForAMomentLosesNobody) {
  REQUIRE_NETWORK();
  const Network network(3);
  Cluster job(network, 3);
  job.join();
  for (const int rank : {0, 1}) ASSERT_TRUE(job[rank].ask("call 2").is_ok());  // Both are connected now.
  const auto pushes = job.start({0, 1}, "push 2");
  job[2].await("being pushed to");
  // On a loaded machine, the resets can be over before a worker has sent anything. They are then repeated,
  // too far apart to add up to a proof of death.
  detail::TimePoint next_resets{};
  await_condition("both pushes to fail", [&] {
    if (std::ranges::all_of(pushes,
                            [&](const auto& push) { return job[push.first].has_answered(push.second); }))
      return true;
    if (Clock::now() >= next_resets) {
      network.reject_for(2, 300ms);
      next_resets = detail::deadline_after(2s);
    }
    return false;
  });
  for (const auto& [rank, id] : pushes)
    EXPECT_TRUE(job[rank].answer(id).is("unavailable", {"'worker2'", "is alive"}));
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(AWorkerOutOfDescriptors, IsNotLostWhileItsParentHearsIt) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  constexpr int kSize = 36;
  constexpr int kStarved = 34;  // A child of rank 1 in the watch tree, and so not connected to rank 0.
  Cluster job(kSize, {{"ROLLCALL_PEER_TIMEOUT", "3"}});
  Worker& starved = job.add(kStarved);
  const int joined = starved.start("join");
  std::vector<Agent> agents;
  for (const int rank : job.ranks_but(kStarved)) {
    agents.emplace_back(Options{.rank = rank,
                                .world_size = kSize,
                                .master_endpoint = concat("127.0.0.1:", job.master_port()),
                                .peer_timeout = 3s});
  }
  in_parallel(kSize - 1, [&](int i) { agents[i].join(); });
  ASSERT_TRUE(starved.answer(joined).is_ok());
  constexpr Function<int(int)> kEcho{"echo"};
  ASSERT_EQ(agents[1].rpc_sync(kStarved, kEcho, 1), 1);
  starved.ask("hog 0");
  EXPECT_ERROR(agents[2].rpc_sync(kStarved, kEcho, 2), unavailable, "cannot be reached from here");
  for (const Agent& agent : agents) EXPECT_TRUE(agent.is_alive(kStarved));
  starved.ask("release");
  EXPECT_EQ(agents[2].rpc_sync(kStarved, kEcho, 3), 3);
  const int left = starved.start("shutdown");
  in_parallel(kSize - 1, [&](int i) { agents[i].shutdown(); });
  EXPECT_TRUE(starved.answer(left).is_ok());
}

// The store asks for no token here, as etcd and PyTorch's do not.
TEST(ASecondJob, WithAnotherTokenFailsAloneAndTouchesNoKey) {
  const auto store = std::make_shared<MemoryStore>();
  const auto options = [&](int rank, const char* token) {
    return Options{.rank = rank, .world_size = 2, .join_timeout = 20s, .token = token, .store = store};
  };
  const auto expect_refusal = [&] {
    for (const int rank : {0, 1})
      EXPECT_ERROR(Agent(options(rank, "other")).join(), unauthenticated, "another token", "run_id");
  };
  std::array first{Agent(options(0, "first")), Agent(options(1, "first"))};
  auto joined = std::async(std::launch::async, [&] { first[0].join(); });
  store->wait({"rollcall/master"});
  expect_refusal();
  first[1].join();
  joined.get();

  const Store::Keys keys = store->list_keys();
  expect_refusal();
  EXPECT_EQ(store->list_keys(), keys);
  in_parallel(2, [&](int rank) { first[rank].shutdown(); });
}

TEST(ASecondJob, TakesOverFromAFrozenRankZeroOnlyAfterTheTimeoutAndFencesItOff) {
  Cluster job(1, {{"ROLLCALL_PEER_TIMEOUT", "4"}}, StoreHost::separate);
  job.join();
  job[0].freeze();
  EXPECT_TRUE(
      job.add(0, {{"ROLLCALL_JOIN_TIMEOUT", "2.5"}}).ask("join").is("timeout", {"cannot tell whether"}));
  Worker& successor = job.add(0);
  ASSERT_TRUE(successor.ask("join").is_ok());
  job[0].signal(SIGCONT);
  job[0].ask("shutdown");
  EXPECT_TRUE(job.add(0).ask("join").is("join_conflict", {concat("pid ", successor.pid())}));
  EXPECT_TRUE(successor.ask("shutdown").is_ok());
}

// A client of a MemoryStore. `hook` sees the first key of each request, and whether that request writes.
class HookedStore final : public Store {
 public:
  using Hook = std::function<void(const std::string& key, bool writes)>;

  HookedStore(Store& inner, Hook hook) : inner_(inner), hook_(std::move(hook)) {}

 private:
  Store& before(const std::string& key, bool writes) {
    hook_(key, writes);
    return inner_;
  }

  void do_set(const Keys& keys, const Values& values) override {
    before(keys[0], true).multi_set(keys, values);
  }
  Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) override {
    return before(keys[0], false).multi_get(keys, timeout, stop);
  }
  Keys do_missing(const Keys& keys) override { return before(keys[0], false).missing(keys); }
  std::int64_t do_add(const std::string& key, std::int64_t delta) override {
    return before(key, true).add(key, delta);
  }
  CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                  const std::string& desired) override {
    return before(key, true).compare_set(key, expected, desired);
  }
  std::int64_t do_delete(const Keys& keys) override { return before(keys[0], true).delete_keys(keys); }
  Keys do_list(const std::string& prefix) override { return before(prefix, false).list_keys(prefix); }

  Store& inner_;
  const Hook hook_;
};

TEST(AStore, ThatServesReadsButRefusesWritesFailsTheBarrier) {
  MemoryStore keys;
  std::atomic<bool> is_full = false;
  const auto store = std::make_shared<HookedStore>(keys, [&](const std::string&, bool writes) {
    if (writes && is_full) throw Error(ErrorCode::unavailable, "no space is left");
  });
  Agent agent({.rank = 0, .world_size = 1, .store = store});
  agent.join();
  is_full = true;
  EXPECT_ERROR(agent.barrier(), unavailable, "no space is left");
}

TEST(AStore, ThatIsAwayAsABarrierOpensDoesNotMisplaceAHandlersCollective) {
  MemoryStore keys;
  std::atomic<bool> is_away = false;
  std::atomic<bool> handler_has_asked = false;
  const auto flaky = [&](const std::string& key, bool) {
    const bool is_release = key.ends_with("release/1");
    // The barrier's own thread asks first, and then only for the key by which it knows the store.
    if (is_release && is_away.exchange(true)) handler_has_asked = true;
    if (is_release ? !handler_has_asked || keys.add("asked", 1) == 1 : is_away && !handler_has_asked) {
      throw Error(ErrorCode::unavailable, "the store is away");
    }
  };
  Agent leader({.rank = 0,
                .world_size = 2,
                .store = std::make_shared<HookedStore>(keys, [](const std::string&, bool) {})});
  Agent follower({.rank = 1, .world_size = 2, .store = std::make_shared<HookedStore>(keys, flaky)});
  constexpr Function<void()> kMeet{"meet"};
  follower.serve(kMeet, [&] { follower.world().barrier(); });
  in_parallel(2, [&](int rank) { (rank == 0 ? leader : follower).join(); });
  auto waiting = std::async(std::launch::async, [&] { follower.barrier(); });
  await_condition("the outage", [&] { return is_away.load(); });
  leader.barrier();
  const Future<void> handled = leader.rpc_async(1, kMeet);
  leader.world().barrier();
  handled.wait();
  waiting.get();
  in_parallel(2, [&](int rank) { (rank == 0 ? leader : follower).shutdown(); });
}

TEST(ARankZero, ThatLeavesLateCannotWithdrawItsSuccessorsAnnouncement) {
  MemoryStore keys;
  std::atomic<bool> has_successor = false;
  const auto store = std::make_shared<HookedStore>(keys, [&](const std::string& key, bool writes) {
    if (has_successor && writes && key == "rollcall/master") keys.set(key, "the successor's");
  });
  Agent agent({.rank = 0, .world_size = 1, .store = store});
  agent.join();
  has_successor = true;
  agent.shutdown();
  EXPECT_EQ(keys.get("rollcall/master", 1ms), "the successor's");
}

}  // namespace
}  // namespace rollcall::test
