// Each step of docs/tutorial.md, run as the page says.

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/text.h"
#include "examples/jobs.h"
#include "support/network.h"

namespace rollcall::test {
namespace {

using detail::concat;

// A gradient may be stale by the time it arrives, so the result varies a little.
constexpr double kTolerance = 0.5;

std::string text_of(const std::filesystem::path& file) {
  return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

TEST(Tutorial, ShowsTheCodeThatIsTested) {
  std::string programs;
  for (const auto& entry : std::filesystem::directory_iterator(ROLLCALL_SOURCE_FOLDER "/examples/tutorial"))
    programs += text_of(entry.path());
  const std::string page = text_of(ROLLCALL_SOURCE_FOLDER "/docs/tutorial.md");
  const std::string opening = "```cpp\n";
  int blocks = 0;
  for (std::size_t at = page.find(opening); at != std::string::npos; at = page.find(opening, at), ++blocks) {
    at += opening.size();
    const std::string code = page.substr(at, page.find("```", at) - at);
    EXPECT_NE(programs.find(code), std::string::npos) << code;
  }
  EXPECT_GE(blocks, 4);
}

TEST(Tutorial, ACall) {
  const ExampleRun run({"-n", "3"}, "tutorial_1_call");
  EXPECT_TRUE(run.succeeded_with("[1] the weight is 0.5\n"));
  EXPECT_TRUE(run.succeeded_with("[2] the weight is 0.5\n"));
}

TEST(Tutorial, State) {
  const ExampleRun run({"-n", "3"}, "tutorial_2_state");
  ASSERT_TRUE(run.succeeded_with("[0] the weight is "));
  EXPECT_NEAR(run.number_after("the weight is "), 3, kTolerance);
}

TEST(Tutorial, Tensors) {
  const ExampleRun run({"-n", "3"}, "tutorial_3_tensors");
  ASSERT_TRUE(run.succeeded_with("[0] the last weight is "));
  EXPECT_NEAR(run.number_after("the last weight is "), 3, kTolerance);
}

TEST(Tutorial, ASecondHost) {
  REQUIRE_NETWORK();
  const Network network(2);
  const auto start = [&](int host) {
    return Process(
        network.on(host, command({"run", "-n", concat(host + 1), "--nnodes", "2", "--node-rank", concat(host),
                                  "--master", "host0:29500", "--", built_program("tutorial_3_tensors")})),
        {{"ROLLCALL_TOKEN", "the same on both"}});
  };
  Process server = start(0);
  EXPECT_TRUE(ends_with(start(1), 0));
  ASSERT_TRUE(ends_with(server, 0));
  EXPECT_NEAR(std::stod(server.await("[0] the last weight is ")), 3, kTolerance);
}

Process start_elastic_job(const TemporaryFolder& folder, const std::string& steps) {
  return Process({"env", "-C", folder.path(), built_program("rollcall"), "run", "-n", "3", "--elastic", "--",
                  built_program("tutorial_5_elastic"), steps});
}

TEST(Tutorial, AKilledWorker) {
  const TemporaryFolder folder;
  Process run = start_elastic_job(folder, "2000");
  run.await("[0] saved step 20");
  ::kill(std::stoi(run.await("[2] joined with pid ")), SIGKILL);
  run.await("was killed by SIGKILL; restarting it");
  run.await("[0] saved step 40");
  ::kill(std::stoi(run.await("[0] joined with pid ")), SIGKILL);
  const int resumed = std::stoi(run.await("[0] resuming from step "));
  EXPECT_GE(resumed, 20);
  run.await(concat("[0] saved step ", resumed + 40));
  run.signal(SIGINT);
  EXPECT_EQ(run.wait(), 128 + SIGINT);

  // One more step from the checkpoint gives a result that an untrained server is far from.
  Process rest = start_elastic_job(folder, "1");
  ASSERT_TRUE(ends_with(rest, 0, {"resuming from step "}));
  EXPECT_NEAR(std::stod(rest.await("[0] the last weight is ")), 3, kTolerance);
}

TEST(Tutorial, ALookWithStatus) {
  const TemporaryFolder folder;
  Process run = start_elastic_job(folder, "2000");
  run.await("[0] saved step 20");
  EXPECT_TRUE(
      ends_with(Process(command({"status", "--master", run.await("rollcall status --master ")})), 0,
                {"'worker0' (rank 0) waits for ranks 1-2 in shutdown()", "worker0  push", "worker1  pull"}));
}

}  // namespace
}  // namespace rollcall::test
