#include <algorithm>
#include <cmath>
#include <csignal>
#include <functional>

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

  // Checks the job's last checkpoint against plain SGD, in this process, on the same batches. `intervene`
  // may change the weights in each step, between the gradient and the update.
  void expect_the_weights_of_one_process(
      const std::function<void(std::size_t step, std::vector<float>& weights)>& intervene = {}) const {
    const example::Dataset data = example::load_dataset(folder.path(), example::Split::train);
    example::Batches batches(kSamples, kBatchSize);
    std::vector<float> weights(example::kWeights);
    std::vector<float> gradient(example::kWeights);
    for (std::size_t step = 0; step < kSteps; ++step) {
      example::compute_gradient(weights, data, batches.at(step), gradient);
      if (intervene) intervene(step, weights);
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

const Words kElasticFour{"-n", "4", "--elastic", "--max-restarts", "1"};

Words crash_of(const std::string& worker, const std::string& step) {
  return {"--servers", "2", "--checkpoint-every", "3", "--crash-worker", worker, "--crash-at", step};
}

TEST_F(ParameterServer, AReplacedTrainerResumesFromTheServersAndLosesNothing) {
  for (const std::string trainer : {"trainer0", "trainer1"}) {
    std::filesystem::remove(checkpoint);
    ASSERT_TRUE(train(kElasticFour, crash_of(trainer, "8")).succeeded_with("resuming at step 8"));
    expect_the_weights_of_one_process();
  }
}

TEST_F(ParameterServer, AReplacedServerGoesBackToTheCheckpointAndTheOtherDoesNot) {
  for (const std::size_t server : {0, 1}) {
    std::filesystem::remove(checkpoint);
    ASSERT_TRUE(train(kElasticFour, crash_of("server" + std::to_string(server), "8"))
                    .succeeded_with("restored its share from step 6"));
    std::vector<float> saved;
    expect_the_weights_of_one_process([&](std::size_t step, std::vector<float>& weights) {
      const auto share = example::share_of(std::span(weights), server, 2);
      if (step == 6) saved.assign(share.begin(), share.end());
      if (step == 8) std::ranges::copy(saved, share.begin());
    });
  }
}

// By then the other trainer may have nothing left to push, so it must tell the new server that it is done.
TEST_F(ParameterServer, AsynchronousTrainingEndsThoughAServerDiesInTheLastStep) {
  Words arguments = crash_of("server0", "9");
  arguments.emplace_back("--async");
  const ExampleRun run = train(kElasticFour, arguments);
  ASSERT_TRUE(run.succeeded_with("restored its share"));
  EXPECT_TRUE(run.succeeded_with("test accuracy"));
}

// With --keep-going the launcher stops nobody, so the workers must end by themselves.
TEST_F(ParameterServer, AFixedJobEndsOverAnyLossAndNamesIt) {
  for (const std::string worker : {"trainer1", "server1"}) {
    std::filesystem::remove(checkpoint);
    EXPECT_TRUE(train({"-n", "4", "--keep-going"}, crash_of(worker, "5")).failed_with('\'' + worker + '\''));
  }
}

TEST_F(ParameterServer, AnEvaluatorLooksInAndTheTrainingGoesOn) {
  Process training(
      command({"run", "-n", "3", "--elastic", "--", built_program("parameter_server"), "--servers", "2",
               "--data", folder.path(), "--epochs", "1000000", "--batch-size", "10"}));
  const std::string master = training.await("rollcall status --master ");
  training.await("step 100/");
  const ExampleRun evaluator({"-n", "1", "--join", master}, "parameter_server",
                             {"--evaluate", "--data", folder.path()});
  ASSERT_TRUE(evaluator.succeeded_with("test accuracy"));
  EXPECT_GT(evaluator.number_after("test accuracy"), 90);
  const auto step = static_cast<long>(evaluator.number_after("at step "));
  EXPECT_GE(step, 100);
  training.await("step " + std::to_string((step / 100 + 2) * 100) + '/');
  training.signal(SIGTERM);
  EXPECT_TRUE(ends_with(training, 128 + SIGTERM));
}

TEST_F(ParameterServer, TheChaosDemoFailsIfTheTrainingIsTooShortToStrike) {
  EXPECT_TRUE(ends_with(start_demo({"--chaos", "--data", folder.path(), "--epochs", "1"}), 1,
                        {"test accuracy", "after 0 kills", "too short for 5 kills"}));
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
  EXPECT_TRUE(train({"-n", "3"}, crash_of("server7", "1")).failed_with("not 'server7'"));
  EXPECT_TRUE(train({"-n", "1"}, {"--evaluate"}).failed_with("needs a running job to join"));
  checkpoint = folder.path() / "missing" / "model";
  EXPECT_TRUE(train({"-n", "2"}).failed_with("No such file or directory"));
}

}  // namespace
}  // namespace rollcall::test
