#include <algorithm>

#include "scenario.h"

namespace rollcall::test {
namespace {

class Processes : public testing::TestWithParam<std::string> {
 protected:
  static Environment transport() { return {{"ROLLCALL_TRANSPORT", GetParam()}}; }
};

INSTANTIATE_TEST_SUITE_P(Over, Processes, testing::Values("tcp", "shm", "capnp"),
                         [](const auto& info) { return info.param; });

TEST_P(Processes, ACallReachesAWorkerThatIsInShutdown) {
  Scenario job("call_when_told", 2, transport());
  Process& server = job.start(0);
  Process& client = job.start(1);
  server.await("serving in shutdown");
  client.tell("call");
  EXPECT_TRUE(ends_with(client, 0, {"sum 5"}));
  EXPECT_TRUE(ends_with(server, 0));
}

TEST_P(Processes, AChainOfDroppedFuturesEndsBeforeAnyShutdownReturns) {
  Scenario::run("hop", 3, transport(), {"hops 100\n"});
}

TEST_P(Processes, CallsNestAHundredDeepInBothDirectionsAtOnce) { Scenario::run("nest", 2, transport()); }

TEST_P(Processes, SixteenThreadsCallAtOnce) { Scenario::run("threads", 2, transport()); }

TEST_P(Processes, AnArgumentAndAResultOf8MiBArriveWhole) { Scenario::run("8MiB", 2, transport()); }

TEST(Joining, WorksInAnyOrderAndFindsWhoSharesAHost) {
  const Words hosts{"a", "b", "a"};
  const Words topologies{"topology 0/2 0/2 with 0 2\n", "topology 0/1 1/2 with 1\n",
                         "topology 1/2 0/2 with 0 2\n"};
  std::vector order{0, 1, 2};
  do {
    Scenario job("greet", 3, {{"ROLLCALL_LOG", "info"}});
    std::vector<Process*> workers(3);
    for (const int rank : order) {
      workers[rank] = &job.start(rank, {{"ROLLCALL_HOST_ID", hosts[rank]}});
      workers[rank]->await(", launcher ");  // Said in init_rpc, just before it listens or dials.
    }
    for (const int rank : order) EXPECT_TRUE(ends_with(*workers[rank], 0, {topologies[rank]}));
  } while (std::ranges::next_permutation(order).found);
}

TEST(Joining, WorksAHundredTimesOnOneEndpoint) { Scenario::run("rejoin", 3, {}); }

TEST(StockClient, CallsAWorkerWithOnlyTheSchema) {
  Scenario job("call_when_told", 2);
  job.start(0);
  Process& worker = job.start(1);
  const Words client{built_program("stock_client"), "127.0.0.1:" + worker.await("port ")};
  EXPECT_TRUE(ends_with(Process(client), 0,
                        {"add: 42", "caller_rank: -1", "add: in its arguments",
                         "behind_an_upload: too many calls", "after_its_end: that worker has no function"}));
  worker.tell("call");
  EXPECT_TRUE(ends_with(worker, 0));
}

TEST(StockClient, IsRefusedOnceTheJobDrains) {
  Scenario job("drain_when_told", 1);
  Process& worker = job.start(0);
  const Words client{built_program("stock_client"), "127.0.0.1:" + worker.await("port ")};
  worker.await("draining");
  EXPECT_TRUE(ends_with(Process(client), 0, {"add: that worker's job is shutting down"}));
  worker.tell("");
  EXPECT_TRUE(ends_with(worker, 0));
}

TEST(StockClient, MustProveTheToken) {
  Scenario job("call_when_told", 2, {{"ROLLCALL_TOKEN", "secret"}});
  job.start(0);
  const Words client{built_program("stock_client"), "127.0.0.1:" + job.start(1).await("port ")};
  EXPECT_TRUE(ends_with(Process(client), 1, {"unauthenticated"}));
  EXPECT_TRUE(ends_with(Process(client, {{"ROLLCALL_TOKEN", "guess"}}), 1, {"unauthenticated"}));
  EXPECT_TRUE(ends_with(Process(client, {{"ROLLCALL_TOKEN", "secret"}}), 0, {"met worker1", "add: 42"}));
}

}  // namespace
}  // namespace rollcall::test
