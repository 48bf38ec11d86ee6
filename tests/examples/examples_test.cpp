#include "examples/jobs.h"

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

}  // namespace
}  // namespace rollcall::test
