#include <algorithm>
#include <cmath>

#include "common/batches.h"
#include "common/model.h"
#include "examples/jobs.h"
#include "examples/small_dataset.h"
#include "parameter_server/checkpoint.h"

namespace rollcall::test {
namespace {

constexpr std::size_t kSamples = 130;
constexpr std::size_t kBatchSize = 25;  // Two trainers cannot share it evenly.
constexpr std::size_t kSteps = 10;      // Two epochs.
constexpr double kLearningRate = 0.05;

class ParameterServer : public testing::Test {
 protected:
  ParameterServer() { write_small_dataset(folder.path(), kSamples); }

  ExampleRun train(const Words& launcher_options, Words arguments = {},
                   std::size_t batch_size = kBatchSize) const {
    arguments.insert(arguments.end(),
                     {"--data", folder.path(), "--checkpoint", checkpoint, "--epochs", "2", "--batch-size",
                      std::to_string(batch_size), "--learning-rate", std::to_string(kLearningRate)});
    return {launcher_options, "parameter_server", arguments};
  }

  // Checks the job's last checkpoint against plain SGD, in this process, on the same batches.
  void expect_the_weights_of_one_process() const {
    const example::Dataset data = example::load_dataset(folder.path(), example::Split::train);
    example::Batches batches(kSamples, kBatchSize);
    std::vector<float> weights(example::kWeights);
    std::vector<float> gradient(example::kWeights);
    for (std::size_t step = 0; step < kSteps; ++step) {
      example::compute_gradient(weights, data, batches.at(step), gradient);
      const double rate = kLearningRate * (1 - static_cast<double>(step) / kSteps);
      for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= rate * gradient[i] / kBatchSize;
    }
    ASSERT_GT(std::ranges::max(weights), 5e-3);

    const example::Checkpoint saved = example::load_checkpoint(checkpoint);
    EXPECT_EQ(saved.step, kSteps);
    ASSERT_EQ(saved.weights.size(), weights.size());
    for (std::size_t i = 0; i < weights.size(); ++i) ASSERT_NEAR(saved.weights[i], weights[i], 1e-7) << i;
  }

  TemporaryFolder folder;
  std::filesystem::path checkpoint = folder.path() / "model";
};

TEST_F(ParameterServer, TheGradientIsTheSlopeOfTheLoss) {
  const example::Dataset data = example::load_dataset(folder.path(), example::Split::train);
  const std::vector<std::size_t> samples{0, 1, 2};
  std::vector<float> weights(example::kWeights);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = std::sin(static_cast<float>(i * i)) / 20;
  std::vector<float> gradient(weights.size());
  std::vector<float> unused(weights.size());
  const double loss = example::compute_gradient(weights, data, samples, gradient);
  for (const std::size_t i : {0, 400, 784, 3000, 7849}) {
    std::vector<float> moved = weights;
    moved[i] += 0.005F;
    EXPECT_NEAR((example::compute_gradient(moved, data, samples, unused) - loss) / 0.005, gradient[i], 3e-3);
  }
}

TEST_F(ParameterServer, TwoSynchronousTrainersEqualOneProcess) {
  ASSERT_TRUE(train({"-n", "3"}).succeeded_with("step 10/10"));
  expect_the_weights_of_one_process();
}

TEST_F(ParameterServer, SoDoThreeTrainersOverThreeShards) {
  ASSERT_TRUE(train({"-n", "6"}, {"--servers", "3"}).succeeded_with("step 10/10"));
  expect_the_weights_of_one_process();
}

TEST_F(ParameterServer, AsynchronousTrainersLearn) {
  const ExampleRun run = train({"-n", "4"}, {"--servers", "2", "--async"});
  ASSERT_TRUE(run.succeeded_with("samples/s"));
  EXPECT_GT(run.number_after("test accuracy"), 90);
}

TEST_F(ParameterServer, ARestartResumesAndLosesNothing) {
  ASSERT_TRUE(train({"-n", "4", "--max-restarts", "1"},
                    {"--servers", "2", "--checkpoint-every", "3", "--crash-at", "8"})
                  .succeeded_with("resuming at step 6"));
  expect_the_weights_of_one_process();
}

TEST_F(ParameterServer, ResumesWithOtherWorkersButNotOtherBatches) {
  ASSERT_TRUE(train({"-n", "3"}, {"--checkpoint-every", "4", "--crash-at", "5"}).failed_with(""));
  const std::string saved = read_file(checkpoint);
  EXPECT_TRUE(train({"-n", "3"}, {}, 10).failed_with("is from another run: step 4, with batches of 25"));
  EXPECT_EQ(read_file(checkpoint), saved);
  ASSERT_TRUE(train({"-n", "3"}, {"--servers", "2"}).succeeded_with("resuming at step 4"));
  expect_the_weights_of_one_process();
}

TEST_F(ParameterServer, LeavesAFileThatIsNoCheckpointAlone) {
  write_file(checkpoint, "my notes");
  EXPECT_TRUE(train({"-n", "2"}).failed_with("is not a checkpoint"));
  EXPECT_EQ(read_file(checkpoint), "my notes");
}

TEST_F(ParameterServer, ExplainsBadSettings) {
  EXPECT_TRUE(train({"-n", "2"}, {"--servers", "2"}).failed_with("no worker is left to train"));
  EXPECT_TRUE(train({"-n", "2"}, {"--servers", "-1"}).failed_with("--servers"));
  EXPECT_TRUE(train({"-n", "2"}, {}, kSamples + 1).failed_with("batch size must be from 1 to 130"));
  EXPECT_TRUE(ExampleRun({"-n", "3"}, "parameter_server", {"--data", "/no/such"})
                  .failed_with("/no/such is not a folder"));
  checkpoint = folder.path() / "missing" / "model";
  EXPECT_TRUE(train({"-n", "2"}).failed_with("No such file or directory"));
}

}  // namespace
}  // namespace rollcall::test
