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

}  // namespace
}  // namespace rollcall::test
