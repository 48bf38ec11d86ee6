// What can go wrong before a job has formed.
#include <rollcall/store.h>

#include "cluster.h"
#include "membership/keys.h"
#include "rpc/control/this_process.h"

namespace rollcall::test {
namespace {

class Joining : public testing::TestWithParam<StoreHost> {};

INSTANTIATE_TEST_SUITE_P(Store, Joining, testing::Values(StoreHost::rank_zero, StoreHost::separate),
                         [](const auto& info) {
                           return info.param == StoreHost::separate ? "Separate" : "InRankZero";
                         });

// Joins them all at once. Those up to `masters` are a rank 0, and may stay to tell latecomers.
void expect_conflict(const std::vector<Worker*>& workers, std::size_t masters, Words words,
                     const std::vector<const Worker*>& parties) {
  for (const Worker* party : parties)
    words.push_back(concat("host ", detail::host_name(), ", pid ", party->pid()));
  std::vector<int> ids;
  ids.reserve(workers.size());
  for (Worker* worker : workers) ids.push_back(worker->start("join"));
  const Stopwatch clock;
  for (std::size_t i = workers.size(); i-- > 0;) {
    EXPECT_TRUE(workers[i]->answer(ids[i]).is("join_conflict", words));
    EXPECT_TRUE(clock.is_within(i < masters ? 7s : 2s));
  }
}

TEST_P(Joining, ADuplicateNameFailsAllWithoutWaitingForTheRest) {
  Cluster job(4, {}, GetParam());
  const Environment name{{"ROLLCALL_NAME", "twin"}};
  const std::vector workers{&job.add(0), &job.add(1, name), &job.add(2, name)};
  expect_conflict(workers, 1, {"duplicate name 'twin'"}, {workers[1], workers[2]});
}

TEST_P(Joining, ADuplicateRankFailsAll) {
  Cluster job(3, {}, GetParam());
  const std::vector workers{&job.add(0), &job.add(1), &job.add(1)};
  expect_conflict(workers, 1, {"duplicate rank 1"}, {workers[1], workers[2]});
}

TEST_P(Joining, ADuplicateRankZeroFailsAll) {
  Cluster job(3, {}, GetParam());
  const std::vector workers{&job.add(0), &job.add(0), &job.add(1)};
  expect_conflict(workers, 2, {"duplicate rank 0"}, {workers[0], workers[1]});
}

TEST_P(Joining, WorldSizesThatDisagreeFailAllAndALatecomerToo) {
  Cluster job(3, {}, GetParam());
  Worker& master = job.add(0, {{"ROLLCALL_WORLD_SIZE", "2"}});
  job.add(1);
  job.add(2);
  const int id = master.start("join");
  job.await_key("master");
  const Words sizes{"world size 2", "world size 3"};
  expect_conflict({&job[1]}, 0, sizes, {&master, &job[1]});
  expect_conflict({&job[2]}, 0, sizes, {&master, &job[1]});
  EXPECT_TRUE(master.answer(id).is("join_conflict", sizes));
}

TEST_P(Joining, AnotherProtocolVersionFailsAll) {
  Cluster job(3, {}, GetParam());
  job.add(0);
  job.add(1);
  const auto ids = job.start({0, 1}, "join");
  job.await_key("member/1");
  TcpStore store({.endpoint = concat("127.0.0.1:", job.master_port())});
  const detail::JobKeys keys(detail::Member::decode(store.get(detail::JobKeys::kMaster)).generation);
  detail::Member newer = detail::describe_this_process({"newer", 2, "127.0.0.1", job.master_port()}, 3, {});
  ++newer.protocol;
  store.set(keys.member(2), newer.encode());
  const Stopwatch clock;
  const Words words{"'worker0'", "'newer'", concat("version ", newer.protocol), concat("pid ", newer.pid)};
  EXPECT_TRUE(job[1].answer(ids.at(1)).is("join_conflict", words));
  EXPECT_TRUE(clock.is_within(2s));
  store.set(keys.done(2), "");
  EXPECT_TRUE(job[0].answer(ids.at(0)).is("join_conflict", words));
}

TEST_P(Joining, ASurplusProcessIsRefusedAndTheJobUnharmed) {
  Cluster job(2, {}, GetParam());
  job.join();
  for (const int rank : {0, 1}) {
    Worker& surplus = job.add(rank);
    expect_conflict({&surplus}, 0, {"came after all 2 workers had joined"}, {&surplus, &job[rank]});
  }
  EXPECT_TRUE(job.works_to_the_end());
}

TEST_P(Joining, MissingRanksAreNamedOnEveryWorkerWhichMayThenTryAgain) {
  Cluster job(6, {{"ROLLCALL_JOIN_TIMEOUT", kSanitized ? "5" : "1.5"}}, GetParam());
  for (const int rank : job.ranks_but()) job.add(rank);
  for (const auto& [rank, id] : job.start({0, 1, 5}, "join")) {
    EXPECT_TRUE(job[rank].answer(id).is("timeout", {"ranks 2-4 of 6"}));
  }
  job.join();
  EXPECT_TRUE(job.works_to_the_end());
}

TEST_P(Joining, AMissingRankZeroIsNamed) {
  Cluster job(2, {{"ROLLCALL_JOIN_TIMEOUT", "300ms"}}, GetParam());
  EXPECT_TRUE(job.add(1).ask("join").is("timeout", {"rank 0"}));
}

TEST_P(Joining, CtrlCEndsTheProcessAtOnce) {
  Cluster job(3, {}, GetParam());
  job.add(0).start("join");
  job.add(1).start("join");
  job.await_key("member/1");
  const Stopwatch clock;
  for (const int rank : {1, 0}) {
    job[rank].signal(SIGINT);
    EXPECT_EQ(job[rank].wait(), 128 + SIGINT);
  }
  EXPECT_TRUE(clock.is_within(1s));
}

TEST(Restarting, UsesNoOldAddressThoughARankComesBackLate) {
  Cluster job(3, {}, StoreHost::separate);
  job.join();
  for (const int late : {2, 0}) {
    job.clear();
    for (const int rank : job.ranks_but()) job.add(rank, {{"ROLLCALL_LOG", "info"}});
    auto ids = job.start(job.ranks_but(late), "join");
    for (const auto& [rank, id] : ids) job[rank].await(", launcher ");
    std::this_thread::sleep_for(300ms);
    for (const auto& [rank, id] : ids) EXPECT_FALSE(job[rank].has_answered(id)) << job[rank].output();
    ids[late] = job[late].start("join");
    for (const auto& [rank, id] : ids) EXPECT_TRUE(job[rank].answer(id).is_ok());
    for (const int rank : job.ranks_but()) EXPECT_TRUE(job.all_do(concat("call ", rank)));
  }
  EXPECT_TRUE(job.works_to_the_end());
  EXPECT_EQ(job.keys(), Words{"rollcall/master"});
}

TEST(Restarting, WorksAfterAJobThatWasKilledWhileJoining) {
  Cluster job(3, {}, StoreHost::separate);
  job.add(0).start("join");
  job.add(1).start("join");
  job.await_key("member/1");
  job[0].freeze();
  job[1].freeze();
  job.clear();
  job.join();
  EXPECT_TRUE(job.works_to_the_end());
  EXPECT_EQ(job.keys(), Words{"rollcall/master"});
}

TEST(Limits, OnNamesAndTheWorldSizeAreInvalidArguments) {
  Cluster job(1);
  for (const std::string& name : {std::string(257, 'n'), std::string("a\tb"), std::string("\xff")}) {
    EXPECT_TRUE(job.add(0, {{"ROLLCALL_NAME", name}}).ask("join").is("invalid_argument", {"ROLLCALL_NAME"}));
  }
  EXPECT_TRUE(
      job.add(0, {{"ROLLCALL_WORLD_SIZE", "1048577"}}).ask("join").is("invalid_argument", {"1048576"}));
  EXPECT_TRUE(job.add(0, {{"ROLLCALL_NAME", std::string(254, 'n') + "é"}}).ask("join").is_ok());
}

}  // namespace
}  // namespace rollcall::test
