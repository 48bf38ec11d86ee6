// The scenarios of worker/, each in a job of real processes.
#include <csignal>

#include "careless/fixtures.h"
#include "support/command.h"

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

}  // namespace
}  // namespace rollcall::test
