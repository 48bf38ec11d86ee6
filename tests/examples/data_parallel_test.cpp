// data_parallel in an elastic job whose workers are killed at random moments. ROLLCALL_CHAOS_SEEDS raises the
// number of jobs.
#include <rollcall/rollcall.h>

#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "base/text.h"
#include "examples/jobs.h"
#include "examples/small_dataset.h"

namespace rollcall::test {
namespace {

class DataParallelJob {
 public:
  static constexpr int kWorkers = 3;

  DataParallelJob(const std::filesystem::path& data, int epochs)
      : command_{built_program("data_parallel"), data, std::to_string(epochs)} {
    store_.await("listening on");
    for (int rank = 0; rank < kWorkers; ++rank) start(rank);
    Agent(onlooker_options_).join();
    onlooker_.join();
  }

  void await_epoch(int epoch) {
    const std::string line = detail::concat("epoch ", epoch, ": ");
    const auto has_passed = [&](const std::unique_ptr<Process>& process) {
      const std::string output = process->output();
      return output.find(line) != std::string::npos || output.find("test accuracy") != std::string::npos;
    };
    const detail::TimePoint deadline = detail::deadline_after(kPatience);
    while (std::ranges::none_of(all_, has_passed)) {
      if (detail::Clock::now() > deadline) throw std::runtime_error("no " + line + "in:\n" + output());
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void replace(int rank) {
    current_[rank]->signal(SIGKILL);
    current_[rank]->wait();
    start(rank);
  }

  /// Lets the job end, and returns the different weights that its workers have ended with.
  std::set<std::string> finish() {
    for (Process* const worker : current_) worker->await("has joined a job of");
    onlooker_.shutdown();
    std::set<std::string> weights;
    for (Process* const worker : current_) {
      EXPECT_EQ(worker->wait(), 0) << output();
      weights.insert(worker->await("ended with weights "));
    }
    return weights;
  }

  std::string output() const {
    std::string text;
    for (const auto& process : all_)
      text += detail::concat("-- process ", process->pid(), '\n', process->output());
    return text;
  }

 private:
  void start(int rank) {
    const Environment variables{{"ROLLCALL_MASTER", master_},
                                {"ROLLCALL_RANK", std::to_string(rank)},
                                {"ROLLCALL_WORLD_SIZE", std::to_string(kWorkers + 1)},
                                {"ROLLCALL_LOG", "info"},
                                {"ROLLCALL_ELASTIC", "1"}};
    current_[rank] = all_.emplace_back(std::make_unique<Process>(command_, variables)).get();
  }

  const Words command_;
  const ReservedPort port_;
  const std::string master_ = "tcp://" + port_.endpoint() + "?hosted=true";
  Process store_{command({"store", "serve", "--listen", port_.endpoint()})};
  std::vector<std::unique_ptr<Process>> all_;
  std::array<Process*, kWorkers> current_{};

  // As a latecomer that never regroups, it holds up no step. But the job cannot end while it runs, nor while
  // its founder's place is empty, so no successor comes too late.
  const Options onlooker_options_{
      .rank = kWorkers, .world_size = kWorkers + 1, .master_endpoint = master_, .elastic = true};
  Agent onlooker_{onlooker_options_};
};

// The training should last for several restarts, and its steps are far quicker in an optimised build.
#ifdef NDEBUG
constexpr int kChaoticEpochs = 400;
#else
constexpr int kChaoticEpochs = 18;
#endif

TEST(DataParallel, EndsWithTheSameBitsAfterKillsAtRandomMoments) {
  const TemporaryFolder folder;
  write_small_dataset(folder.path(), 600);
  const char* const seeds = std::getenv("ROLLCALL_CHAOS_SEEDS");
  for (int seed = 1; seed <= (seeds != nullptr ? std::stoi(seeds) : 1); ++seed) {
    std::mt19937 random(seed);
    DataParallelJob job(folder.path(), kChaoticEpochs);
    for (int kill = 0; kill < 4; ++kill) {
      job.await_epoch((kill + 1) * kChaoticEpochs / 6);
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 5000));
      job.replace(kill == seed % 4 ? 0 : static_cast<int>(random() % DataParallelJob::kWorkers));
    }
    EXPECT_EQ(job.finish().size(), 1);
    const std::string output = job.output();
    const std::string_view words = "test accuracy ";
    EXPECT_GT(std::stod(output.substr(output.rfind(words) + words.size())), 95);
    ASSERT_FALSE(HasFailure()) << "seed " << seed << '\n' << output;
  }
}

TEST(DataParallel, ASuccessorThatComesAfterTheLastStepGetsTheWeightsToo) {
  const TemporaryFolder folder;
  write_small_dataset(folder.path(), 600);
  DataParallelJob job(folder.path(), 1);
  job.await_epoch(2);  // There is none, so this waits for the end of the training.
  job.replace(0);
  EXPECT_EQ(job.finish().size(), 1) << job.output();
  EXPECT_EQ(job.output().find("epoch 1: "), job.output().rfind("epoch 1: ")) << "it has trained again";
}

}  // namespace
}  // namespace rollcall::test
