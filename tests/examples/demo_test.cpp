#include "common/dataset.h"
#include "examples/jobs.h"
#include "support/requirements.h"

namespace rollcall::test {
namespace {

TEST(Demo, LearnsFashionMnist) {
  if (!std::filesystem::exists(example::kDefaultDataFolder) && !everything_is_required()) {
    GTEST_SKIP() << "Debian's dataset-fashion-mnist is not installed";
  }
  const ExampleRun run({"-n", "3"}, "parameter_server", {}, Duration(170));
  ASSERT_TRUE(run.succeeded_with("samples/s"));
  EXPECT_GE(run.number_after("test accuracy"), 83);
}

// The script itself checks the accuracy and the number of kills.
TEST(Demo, LearnsWhileItsWorkersAreKilled) {
  if (!std::filesystem::exists(example::kDefaultDataFolder) && !everything_is_required()) {
    GTEST_SKIP() << "Debian's dataset-fashion-mnist is not installed";
  }
  Process demo = start_demo({"--chaos"});
  demo.wait(Duration(170));
  EXPECT_TRUE(ends_with(demo, 0, {"Killed rank 0", "restored its share", "test accuracy 8"}));
}

}  // namespace
}  // namespace rollcall::test
