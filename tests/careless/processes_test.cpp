// The scenarios of worker/, each in a job of real processes.
#include <csignal>

#include "careless/fixtures.h"
#include "support/command.h"
#include "support/network.h"

namespace rollcall::test {
namespace {

class AJob : public testing::TestWithParam<std::string> {
 protected:
  static Process start(const std::string& scenario, int size, Environment variables = {},
                       const char* option = "--no-prefix") {
    variables["ROLLCALL_TRANSPORT"] = GetParam();
    return Process(command({"run", "-n", std::to_string(size), option, "--", built_program("careless_worker"),
                            scenario}),
                   variables);
  }

  static testing::AssertionResult passes(const std::string& scenario, int size,
                                         const Environment& variables = {}, const Words& words = {}) {
    Process job = start(scenario, size, variables);
    job.wait(170s);
    return ends_with(job, 0, words);
  }
};
INSTANTIATE_TEST_SUITE_P(Over, AJob, every_transport(), name_of_transport);

TEST_P(AJob, GivesAForkedChildErrorsAndItsParentItsOwnResults) { EXPECT_TRUE(passes("fork_and_call", 2)); }

TEST_P(AJob, IsUnharmedByAChildThatReturnsFromMainOrFromAHandler) {
  EXPECT_TRUE(passes("fork_and_return", 2, {}, {"a child of fork() returned from a handler"}));
}

TEST_P(AJob, SeesAWorkerDieThoughItsChildLives) {
  Process job = start("fork_and_die", 2, {{"ROLLCALL_PEER_TIMEOUT", "1h"}}, "--keep-going");
  job.await("the death was seen");
  EXPECT_EQ(job.wait(), 128 + SIGKILL);
}

TEST_P(AJob, DeliversTheItemsOfAKilledProducerAndThenItsLoss) {
  Process job = start("producer_is_killed", 2, {}, "--keep-going");
  job.await("the stream has ended with the loss");
  EXPECT_EQ(job.wait(), 128 + SIGKILL);
}

TEST_P(AJob, StopsTheProducerOfAKilledConsumer) {
  Process job = start("consumer_is_killed", 2, {}, "--keep-going");
  job.await("the producer has stopped");
  EXPECT_EQ(job.wait(), 128 + SIGKILL);
}

TEST_P(AJob, KeepsItsStreamsFromAForkedChild) { EXPECT_TRUE(passes("fork_with_streams", 2)); }

TEST_P(AJob, KeepsASharedTensorIntactForAForkedChild) { EXPECT_TRUE(passes("fork_with_shared", 2)); }

TEST_P(AJob, KeepsASharedTensorWhoseOwnerOrOtherHolderIsKilled) {
  Process job = start("shared_outlives_the_dead", 3, {}, "--keep-going");
  job.await("the tensor is intact");
  EXPECT_EQ(job.wait(), 128 + SIGKILL);
}

TEST_P(AJob, MakesFewResultsForACallerThatHasStoppedReading) {
  for (const char* scenario : {"unread_results", "unread_futures", "unread_methods", "unread_references"}) {
    EXPECT_TRUE(passes(scenario, 3, {{"ROLLCALL_WINDOW_BYTES", "4MiB"}, {"ROLLCALL_HANDLER_THREADS", "2"}}))
        << scenario;
  }
}

TEST_P(AJob, QueuesLittleOfWhatManyPushToOneSlowServer) {
  for (const char* scenario : {"pushes_to_handlers", "pushes_to_an_object"}) {
    EXPECT_TRUE(
        passes(scenario, 7, {{"ROLLCALL_MAX_QUEUED_BYTES", "8MiB"}, {"ROLLCALL_HANDLER_THREADS", "2"}}))
        << scenario;
  }
}

TEST_P(AJob, FailsOnlyTheCallsThatThereIsNoMemoryFor) { EXPECT_TRUE(passes("out_of_memory", 2)); }

TEST_P(AJob, KeepsAnObjectOrFailsTheCallWhenItsReceiverCannotReachTheOwner) {
  EXPECT_TRUE(passes("reference_without_descriptors", 3));
}

TEST_P(AJob, HasEveryWorkerCallEveryOtherWithFewDescriptors) { EXPECT_TRUE(passes("all_call_all", 16)); }

TEST_P(AJob, SurvivesEveryKindOfCallAtOnceWithinItsMemory) {
  const char* const seed = std::getenv("STRESS_SEED");
  EXPECT_TRUE(
      passes("stress", 4,
             {{"STRESS_SEED", seed != nullptr ? seed : std::to_string(GetParam().size() + GetParam()[0])}}));
}

TEST(AnEncryptedJob, SurvivesEveryKindOfCallAtOnceWithinItsMemory) {
  Process job(command({"run", "-n", "4", "--", built_program("careless_worker"), "stress"}),
              {{"ROLLCALL_TRANSPORT", "tcp"}, {"ROLLCALL_TLS", "1"}, {"STRESS_SEED", "7"}});
  job.wait(170s);
  EXPECT_TRUE(ends_with(job, 0));
}

class ASlowLink : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Over, ASlowLink, testing::Values("tcp", "capnp"), name_of_transport);

TEST_P(ASlowLink, CarriesNoResultsThatWereCancelled) {
  REQUIRE_NETWORK();
  const Network network(2);
  try {
    network.shell(0, "tc qdisc add dev eth0 root tbf rate 200mbit burst 256kb latency 50ms");
  } catch (const std::runtime_error& error) {
    SKIP_FOR_LACK_OF(error.what())
  }
  const auto start = [&](int rank) {
    return Process(network.on(rank, {built_program("careless_worker"), "cancelled_results"}),
                   {{"ROLLCALL_MASTER", Network::address(0) + ":29500"},
                    {"ROLLCALL_RANK", std::to_string(rank)},
                    {"ROLLCALL_WORLD_SIZE", "2"},
                    {"ROLLCALL_TRANSPORT", GetParam()},
                    {"ROLLCALL_WINDOW_BYTES", "16GiB"}});  // So that every result is made and queued.
  };
  Process callee = start(0);
  Process caller = start(1);
  caller.wait(120s);
  EXPECT_TRUE(ends_with(caller, 0));
  EXPECT_TRUE(ends_with(callee, 0));
}

}  // namespace
}  // namespace rollcall::test
