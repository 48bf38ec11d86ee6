// regroup among real processes that are killed, frozen and replaced.
#include "failure/cluster.h"

namespace rollcall::test {
namespace {

// The answer lists the ranks that an all_gather in the new group has found.
void expect_regroup(const std::vector<Worker*>& workers, const std::string& members, int min_size = 1) {
  std::map<Worker*, int> ids;
  for (Worker* const worker : workers) ids[worker] = worker->start(concat("regroup ", min_size));
  for (const auto& [worker, id] : ids) {
    const Answer answer = worker->answer(id);
    EXPECT_TRUE(answer.is_ok());
    EXPECT_EQ(answer.text, members);
  }
}

void await_regroup(Worker& worker, const std::string& awaited) {
  await_condition(awaited, [&] { return worker.ask("waits").text == "in regroup 'job' for " + awaited; });
}

TEST(RegroupingProcesses, GoOnInAFixedJobWithoutRankZero) {
  Cluster job(5);
  job.join();
  expect_regroup({&job[0], &job[1], &job[2], &job[3], &job[4]}, "ranks 0-4");
  const std::map<int, int> ids = job.start({2, 3}, "regroup 1");
  await_regroup(job[3], "ranks 0-1, 4");
  // Rank 1 is next to coordinate, and only a message to it can show the others that it is dead too.
  job[0].signal(SIGKILL);
  job[1].signal(SIGKILL);
  await_regroup(job[3], "rank 4");
  job[4].signal(SIGKILL);
  for (const auto& [rank, id] : ids) EXPECT_EQ(job[rank].answer(id).text, "ranks 2-3");
  expect_regroup({&job[2], &job[3]}, "ranks 2-3");
}

TEST(RegroupingProcesses, OneThatWasGivenUpWithoutALeaderDoesNotWaitForEver) {
  Cluster job(3, kImpatient);
  job.join();
  job[0].signal(SIGKILL);
  job[0].wait();
  expect_regroup({&job[1], &job[2]}, "ranks 1-2");
  job[1].freeze();
  expect_regroup({&job[2]}, "rank 2");
  job[1].signal(SIGCONT);
  EXPECT_TRUE(job[1].ask("regroup 1").is("unavailable", {"regroup 'job' failed", "worker2"}));
}

TEST(RegroupingProcesses, OutliveEveryFounderAndAFrozenCoordinator) {
  Cluster job(3, kImpatient + Environment{{"ROLLCALL_ELASTIC", "1"}}, StoreHost::separate);
  job.join();
  std::vector<Worker*> workers{&job[0], &job[1], &job[2]};
  expect_regroup(workers, "ranks 0-2");
  const auto replace = [&](int rank) {
    workers[rank] = &job.add(rank);
    ASSERT_TRUE(workers[rank]->ask("join").is_ok());
    expect_regroup(workers, "ranks 0-2", 3);
    expect_regroup(workers, "ranks 0-2");
  };

  job[0].freeze();
  expect_regroup({&job[1], &job[2]}, "ranks 1-2");
  replace(0);
  job[0].signal(SIGCONT);
  EXPECT_TRUE(job[0].ask("regroup 1").is("worker_lost", {"this worker"}));
  for (const int rank : {1, 2, 0}) {
    workers[rank]->signal(SIGKILL);
    replace(rank);
  }
  std::map<Worker*, int> ids;
  for (Worker* const worker : workers) ids[worker] = worker->start("shutdown");
  for (const auto& [worker, id] : ids) EXPECT_TRUE(worker->answer(id).is_ok());
}

}  // namespace
}  // namespace rollcall::test
