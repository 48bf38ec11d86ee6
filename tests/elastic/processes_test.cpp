// Elastic jobs whose workers are processes, which get killed and frozen.
#include <fstream>
#include <set>
#include <sstream>

#include "base/settings.h"
#include "elastic_job.h"

namespace rollcall::test {
namespace {

// The callbacks that the worker has run, once it has run the last of them.
std::string events_until(Worker& worker, const std::string& last) {
  worker.await("event: " + last);
  std::istringstream output(worker.output());
  std::string events;
  for (std::string line; std::getline(output, line);) {
    if (line.starts_with("event: ")) events += (events.empty() ? "" : ", ") + line.substr(7);
  }
  return events;
}

class ElasticCalls : public testing::TestWithParam<std::string> {
 protected:
  const Environment transport_{{"ROLLCALL_TRANSPORT", GetParam()}};
  const ReservedPort master_;
};
INSTANTIATE_TEST_SUITE_P(Over, ElasticCalls, testing::Values("shm", "tcp", "capnp"),
                         [](const auto& each) { return each.param; });

TEST_P(ElasticCalls, GoToTheReplacementAndNeverToBoth) {
  ElasticJob job(master_.endpoint(), 3, transport_);
  ASSERT_TRUE(says(job[2], "make 1"));
  ASSERT_TRUE(says(job[1], "make 2"));
  const int held = job[2].start("hold 1");
  job[1].await("holding");
  job.kill(1);
  EXPECT_TRUE(job[2].answer(held).blames(1));
  const int waiting = job[2].start("wait worker1");
  EXPECT_TRUE(says(job[2], "live", "0=worker0 2=worker2 of 3"));

  job.replace(1, 1);
  EXPECT_EQ(job[2].answer(waiting).text, "worker1.1");
  EXPECT_TRUE(says(job[2], "call worker1", "worker2.0 reached worker1.1"));
  EXPECT_TRUE(says(job[2], "transport 1", GetParam()));
  EXPECT_TRUE(says(job[1], "call 2", "worker1.1 reached worker2.0"));
  EXPECT_TRUE(says(job[1], "runs", "1"));
  EXPECT_EQ(events_until(job[2], "joined"), "lost worker1.0, joined worker1.1");

  EXPECT_TRUE(job[2].ask("use 0").blames(1));
  ASSERT_TRUE(says(job[2], "make 1"));
  EXPECT_TRUE(says(job[2], "use 1", "1"));
  await_answer(job[2], "objects", "0");  // The first worker 1 held it.
  ASSERT_TRUE(says(job[1], "make 2"));
  EXPECT_TRUE(says(job[1], "use 0", "1"));

  EXPECT_TRUE(job[2].ask("barrier").blames(1));
  EXPECT_TRUE(job[2].ask("gather").blames(1));
  EXPECT_TRUE(job[1].ask("barrier").is("invalid_argument", {"regroup"}));
  EXPECT_TRUE(job[1].ask("gather").is("invalid_argument", {"regroup"}));
  EXPECT_TRUE(job.works_to_the_end());
}

TEST_P(ElasticCalls, RunAtMostOnceAcrossIncarnations) {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "ledger";
  ElasticJob job(master_.endpoint(), 2, transport_ + Environment{{"LEDGER", path}});
  const int sending = job[0].start("records 1");
  for (int incarnation = 1; incarnation <= 3; ++incarnation) {
    job[1].await("recording");
    job.kill(1);
    job.replace(1, incarnation);
  }
  job[1].await("recording");
  job[0].ask("release");
  const Answer sent = job[0].answer(sending);
  ASSERT_TRUE(sent.is_ok());

  std::set<int> run;
  std::ifstream ledger(path);
  for (int id = 0; ledger.read(reinterpret_cast<char*>(&id), sizeof id);) {
    ASSERT_TRUE(run.insert(id).second) << "call " << id << " ran twice";
  }
  std::istringstream succeeded(sent.text);
  int successes = 0;
  for (int id = 0; succeeded >> id; ++successes)
    ASSERT_TRUE(run.contains(id)) << "call " << id << " never ran";
  EXPECT_GE(successes, 200);
  EXPECT_TRUE(job.works_to_the_end());
}

TEST_P(ElasticCalls, OfAWorkerThatWakesAfterItWasReplacedReachNobody) {
  ElasticJob job(master_.endpoint(), 4, transport_ + kImpatient);
  Worker& frozen = job[3];
  // It has a connection to two of the others, and none to the third.
  ASSERT_TRUE(frozen.ask("call 0").is_ok());
  ASSERT_TRUE(frozen.ask("call 1").is_ok());
  frozen.freeze();
  job.replace(3, 1);  // Nobody has noticed yet, so it waits for the verdict.
  std::vector<int> calls;
  for (const int rank : {0, 1, 2}) {
    ASSERT_TRUE(says(job[rank], "wait 3", "worker3.1"));
    job[rank].await("event: joined");
    calls.push_back(frozen.start(concat("call ", rank)));
  }
  frozen.signal(SIGCONT);
  for (const int call : calls) EXPECT_TRUE(frozen.answer(call).is("worker_lost"));
  EXPECT_TRUE(frozen.ask("wait 0").blames(3));
  EXPECT_TRUE(frozen.ask("shutdown").blames(3));
  for (const int rank : {0, 1, 2}) EXPECT_TRUE(says(job[rank], "runs", rank < 2 ? "1" : "0"));
  EXPECT_TRUE(says(job[1], "call 3", "worker1.0 reached worker3.1"));
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(Latecomers, AreAddedOrTakeThePlaceOfTheirName) {
  const ReservedPort master;
  ElasticJob job(master.endpoint(), 2);
  const int waiting = job[1].start("wait judge");
  job.add({}, "worker2.0 has rank 2, late");
  job.add({{"ROLLCALL_NAME", "judge"}, {"ROLLCALL_WORLD_SIZE", "1"}}, "judge.0 has rank 3, late");
  EXPECT_EQ(job[1].answer(waiting).text, "judge.0");
  job.add(job.founder(6), "worker6.0 has rank 6, late");
  ASSERT_TRUE(says(job[1], "wait 6", "worker6.0"));
  EXPECT_TRUE(says(job[1], "all", "0=worker0 1=worker1 2=worker2 3=judge 6=worker6 of 7"));
  EXPECT_TRUE(job[1].ask("call 5").is("unknown_worker", {"rank 5"}));
  EXPECT_TRUE(job[6].ask("call 5").is("unknown_worker", {"rank 5"}));
  EXPECT_TRUE(says(job[1], "local", "1 of 2"));
  job.add({{"ROLLCALL_RANK", "5"}}, "worker5.0 has rank 5, late");

  job.kill(3);
  job.add({{"ROLLCALL_NAME", "judge"}}, "judge.1 has rank 3, late");
  job.kill(1);
  // As Kubernetes restarts a pod of an indexed Job.
  job.add({{"ROLLCALL_MASTER", ""},
           {"JOB_COMPLETION_INDEX", "1"},
           {"WORLD_SIZE", "2"},
           {"MASTER_ADDR", "127.0.0.1"},
           {"MASTER_PORT", concat(master.port())}},
          "worker1.1 has rank 1, late");
  EXPECT_EQ(
      events_until(job[2], "joined worker1"),
      "joined judge.0, joined worker6.0, joined worker5.0, lost judge.0, joined judge.1, lost worker1.0, "
      "joined worker1.1");
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(Latecomers, CannotTakeWhatIsAnothers) {
  const ReservedPort master;
  ElasticJob job(master.endpoint(), 2);
  const auto join_with = [&](const Environment& variables) { return job.start(variables).ask("join"); };
  EXPECT_TRUE(join_with(job.founder(1)).is("join_conflict", {"rank 1"}));
  EXPECT_TRUE(join_with({{"ROLLCALL_NAME", "worker1"}}).is("join_conflict", {"'worker1'"}));
  EXPECT_TRUE(
      join_with({{"ROLLCALL_NAME", "worker1"}, {"ROLLCALL_RANK", "2"}}).is("join_conflict", {"'worker1'"}));
  EXPECT_TRUE(
      join_with(job.founder(1) + Environment{{"ROLLCALL_ELASTIC", "0"}}).is("join_conflict", {"elastic"}));
  EXPECT_TRUE(says(job[1], "all", "0=worker0 1=worker1 of 2"));
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(Latecomers, OfAFixedJobAreToldAboutElastic) {
  const ReservedPort master;
  ElasticJob job(master.endpoint(), 2, {{"ROLLCALL_ELASTIC", "off"}});
  EXPECT_TRUE(job[1].ask("leave").is("invalid_argument", {"elastic"}));
  EXPECT_TRUE(says(job[1], "call 0", "worker1.0 reached worker0.0"));
  EXPECT_TRUE(job.start({{"ROLLCALL_ELASTIC", "1"}}).ask("join").is("join_conflict", {"elastic"}));
  job.kill(1);
  EXPECT_TRUE(job[0].ask("call 1").blames(1));
  EXPECT_TRUE(job.start(job.founder(1)).ask("join").is("join_conflict", {"elastic"}));
  EXPECT_TRUE(job[0].ask("wait 1").blames(1));
  EXPECT_TRUE(job[0].ask("wait judge").is("unknown_worker", {"'judge'"}));
  EXPECT_TRUE(says(job[0], "wait 0", "worker0.0"));
}

TEST(Latecomers, AreRefusedOnceTheJobIsDraining) {
  const ReservedPort master;
  ElasticJob job(master.endpoint(), 2);
  job[0].start("hold 1");  // It keeps the job from ending.
  job[1].await("holding");
  const int waiting = job[1].start("wait judge");
  for (const int rank : {0, 1}) job[rank].start("shutdown");
  EXPECT_TRUE(job[1].answer(waiting).is("unknown_worker", {"'judge'"}));
  EXPECT_TRUE(job.start().ask("join").is("join_conflict", {"ending"}));
}

TEST(AnElasticShutdown, WaitsForAFoundersReplacementAndForNobodyElses) {
  const ReservedPort master;
  ElasticJob job(master.endpoint(), 3);
  job.add({}, "worker3.0 has rank 3, late");
  ASSERT_TRUE(says(job[2], "leave"));
  job.kill(3);
  job.kill(1);
  const int shutdown = job[0].start("shutdown");
  await_answer(job[0], "state", "shutting_down");
  job.replace(1, 1);
  EXPECT_TRUE(says(job[1], "call 0", "worker1.1 reached worker0.0"));
  EXPECT_FALSE(job[0].has_answered(shutdown));
  EXPECT_TRUE(says(job[1], "shutdown"));
  EXPECT_TRUE(job[0].answer(shutdown).is_ok());
}

TEST(AnElasticShutdown, ThrowsForAFoundersPlaceThatStaysEmpty) {
  for (const char* const timeout : {"0", "100ms"}) {
    const ReservedPort master;
    ElasticJob job(master.endpoint(), 3, {{"ROLLCALL_REJOIN_TIMEOUT", timeout}});
    job.kill(1);
    const int shutdown = job[0].start("shutdown");
    EXPECT_TRUE(job[2].ask("shutdown").blames(1));
    EXPECT_TRUE(job[0].answer(shutdown).blames(1));
  }
}

TEST(ElasticJobs, EndWithARankZeroThatHostsTheStore) {
  const ReservedPort master;
  ElasticJob job(master.endpoint(), 2);
  EXPECT_TRUE(job[0].ask("leave").is("invalid_argument", {"store"}));
  EXPECT_TRUE(says(job[1], "call 0", "worker1.0 reached worker0.0"));
  const int waiting = job[1].start("wait judge");
  job.kill(0);
  EXPECT_TRUE(job[1].answer(waiting).blames(0));
  EXPECT_TRUE(job[1].ask("shutdown").blames(0));
}

TEST(ElasticJobs, OutliveTheirLeadersOnAHostedStore) {
  const SeparateStore store;
  expect_a_job_to_outlive_its_leaders(store.url());
}

// Each rank 0 finds the port taken by the job's own store.
TEST(ElasticJobs, OutliveTheirLeadersOnAStoreThatIsNotSaidToBeHosted) {
  const SeparateStore store;
  expect_a_job_to_outlive_its_leaders(store.endpoint());
}

TEST(ElasticJobs, DialTheMasterWhenTheProxyHasDied) {
  const SeparateStore store;
  ElasticJob job(store.url("parallel") + "&run_id=run", 1, {{"ROLLCALL_REJOIN_TIMEOUT", "0"}});
  job.add({}, "worker1.0 has rank 1, late");
  job.add({}, "worker2.0 has rank 2, late");
  job.kill(0);  // It came first, so it ran the proxy.
  // This one does not start another proxy.
  job.add({{"ROLLCALL_MASTER", store.url() + "&run_id=run"}, {"ROLLCALL_NAME", "worker0"}},
          "worker0.1 has rank 0, late");
  EXPECT_TRUE(job.works_to_the_end());
}

// What a job holds, on its leader and on one more worker.
struct Footprint {
  Footprint(ElasticJob& job, const SeparateStore& store) : keys(std::ssize(store.keys())) {
    for (const int rank : {0, 1}) {
      heap = std::max(heap, std::stol(job[rank].ask("heap").text));
      const std::filesystem::directory_iterator open(concat("/proc/", job[rank].pid(), "/fd"));
      descriptors = std::max(descriptors, std::distance(begin(open), end(open)));
    }
  }

  long keys;
  long heap = 0;
  long descriptors = 0;
};

// ROLLCALL_TEST_REPLACEMENTS raises the count.
TEST(ElasticJobs, StayTheSameSizeThroughReplacements) {
  const auto setting = detail::read_variable("ROLLCALL_TEST_REPLACEMENTS");
  const int count = setting ? static_cast<int>(setting->as_integer(10, 1'000'000)) : 20;
  const SeparateStore store;
  ElasticJob job(store.url(), 3);
  std::optional<Footprint> early;
  for (int incarnation = 1; incarnation <= count; ++incarnation) {
    job.kill(2);
    job.replace(2, incarnation);
    for (const int rank : {0, 1}) {
      ASSERT_TRUE(says(job[2], concat("make ", rank)));
      for (const char* const command : {"wait 2", "make 2", "drop"})
        ASSERT_TRUE(job[rank].ask(command).is_ok());
    }
    if (incarnation == count / 5) early.emplace(job, store);
  }
  const Footprint late(job, store);
  std::cout << concat("after ", count / 5, " and ", count, " replacements: ", early->heap, " and ", late.heap,
                      " bytes of heap, ", early->descriptors, " and ", late.descriptors, " descriptors, ",
                      early->keys, " and ", late.keys, " keys\n");
  // The slack is for what is in passing, and for the end of the log, which is cut back now and then.
  EXPECT_LE(late.keys, early->keys + 4);
  EXPECT_LE(late.descriptors, early->descriptors + 6);
  EXPECT_LE(late.heap, early->heap + (256 << 10));
  for (const int rank : {0, 1}) await_answer(job[rank], "objects", "1");
  EXPECT_TRUE(job.works_to_the_end());
}

}  // namespace
}  // namespace rollcall::test
