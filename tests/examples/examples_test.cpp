#include "examples/jobs.h"
#include "examples/small_dataset.h"

namespace rollcall::test {
namespace {

TEST(Examples, HelloAdds) { EXPECT_TRUE(ExampleRun({"-n", "2"}, "hello").succeeded_with("[0] 5\n")); }

TEST(Examples, ShutdownWaitsForWorkThatFansOut) {
  for (const int workers : {1, 4}) {
    const ExampleRun run({"-n", std::to_string(workers)}, "shutdown_coordination");
    EXPECT_TRUE(run.succeeded_with("there are 78498 primes below 1000000"));
    EXPECT_EQ(run.output.find("searched 0 "), std::string::npos) << "a worker had no share:\n" << run.output;
  }
}

TEST(Examples, DataParallelTrainingMatchesOneWorker) {
  const TemporaryFolder folder;
  write_small_dataset(folder.path(), 600);
  const ExampleRun alone({"-n", "1"}, "data_parallel", {folder.path()});
  const ExampleRun three({"-n", "3"}, "data_parallel", {folder.path()});
  ASSERT_TRUE(alone.succeeded_with("1 of 1 workers"));
  ASSERT_TRUE(three.succeeded_with("3 of 3 workers"));
  EXPECT_NEAR(three.number_after("epoch 3: loss "), alone.number_after("epoch 3: loss "), 1e-3);
  EXPECT_GT(three.number_after("test accuracy "), 95);
}

TEST(Examples, ActorsAndALearnerSolveTheMaze) {
  EXPECT_TRUE(ExampleRun({"-n", "3"}, "actor_learner").succeeded_with("takes 22 moves"));
}

TEST(Examples, ActorsLearnFromPublishedWeightsAndBatchedInference) {
  const ExampleRun run({"-n", "3"}, "batched_inference");
  EXPECT_TRUE(run.succeeded_with("round 6: 100% of the moves won"));
  EXPECT_LT(run.number_after("round 1: "), 50);
}

TEST(Examples, TheLearnerCarriesOnWhileAnActorIsLeft) {
  const ExampleRun run({"-n", "3", "--keep-going"}, "actor_learner", {"--kill-an-actor"});
  EXPECT_TRUE(run.failed_with("actor 1 was lost"));  // The launcher's status is that of the killed actor.
  EXPECT_TRUE(run.failed_with("takes 22 moves"));
  EXPECT_GE(run.number_after("actor 2 played "), 399);
  EXPECT_TRUE(ExampleRun({"-n", "2", "--keep-going"}, "actor_learner", {"--kill-an-actor"})
                  .failed_with("no actor is left"));
}

}  // namespace
}  // namespace rollcall::test
