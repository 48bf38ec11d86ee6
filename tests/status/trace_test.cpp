// `rollcall run --trace`, ROLLCALL_TRACE and `rollcall trace`.

#include <sys/stat.h>
#include <nlohmann/json.hpp>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "rpc/exec/trace_format.h"
#include "status/scripted_job.h"

namespace rollcall::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kAddAsText = R"(add "one"\\x0a)";

class Timeline : public testing::Test {
 protected:
  // The events with this phase and category, and with this name if one is given.
  std::vector<Json> events(const std::string& phase, const std::string& category,
                           const std::string& name = "") {
    if (all_.is_null()) all_ = Json::parse(std::ifstream(file_)).at("traceEvents");
    std::vector<Json> found;
    for (const Json& event : all_) {
      if (event["ph"] == phase && event.value("cat", "") == category &&
          (name.empty() || event["name"] == name))
        found.push_back(event);
    }
    return found;
  }

  // Each arrow must lead forwards in time, from rank 0's call to rank 1's handler, which the call outlasts.
  void expect_arrows(std::size_t count) {
    const std::vector<Json> calls = events("X", "call", kAddAsText);
    const std::vector<Json> handlers = events("X", "handler", kAddAsText);
    const std::vector<Json> starts = events("s", "rpc", kAddAsText);
    const std::vector<Json> finishes = events("f", "rpc", kAddAsText);
    for (const auto* list : {&calls, &handlers, &starts, &finishes}) ASSERT_EQ(list->size(), count);
    const auto begin = [](const Json& event) { return event["ts"].get<double>(); };
    const auto end = [&](const Json& event) { return begin(event) + event["dur"].get<double>(); };
    for (std::size_t i = 0; i < count; ++i) {
      EXPECT_EQ(starts[i]["id"], finishes[i]["id"]);
      for (const char* field : {"pid", "tid", "ts"}) {
        EXPECT_EQ(starts[i][field], calls[i][field]);
        EXPECT_EQ(finishes[i][field], handlers[i][field]);
      }
      EXPECT_NE(calls[i]["pid"], handlers[i]["pid"]);
      EXPECT_LE(begin(calls[i]) - slack_, begin(handlers[i]));
      EXPECT_LE(end(handlers[i]), end(calls[i]) + slack_);
    }
  }

  std::vector<fs::path> parts() const { return {fs::directory_iterator(parts_), {}}; }
  Process merge() const { return Process(command({"trace", "-o", file_, parts_})); }

  const TemporaryFolder folder_;
  const std::string file_ = folder_.path() / "a trace.json";
  const std::string parts_ = folder_.path() / "parts";
  double slack_ = 0;  // In microseconds.

 private:
  Json all_;
};

TEST_F(Timeline, HasCallsHandlersCollectivesAndArrows) {
  ASSERT_TRUE(ends_with(
      Process(run_scripts({"--trace", file_}, {"add:1 all_reduce shutdown", "all_reduce shutdown"})), 0,
      {"the timeline of 2 workers is in"}));
  expect_arrows(100);
  EXPECT_EQ(events("X", "call", kAddAsText).at(7)["args"]["outcome"], "failed");
  EXPECT_EQ(events("X", "handler", kAddAsText).at(8)["args"]["outcome"], "succeeded");
  EXPECT_EQ(events("X", "collective").size(), 2U);
  EXPECT_GE(events("X", "wait", "shutdown").size(), 2U);
  EXPECT_FALSE(fs::exists(file_ + ".parts"));
}

TEST_F(Timeline, KeepsWhatAKilledWorkerDidAndShowsItsLoss) {
  ScriptedJob job(2, {{"ROLLCALL_TRACE", parts_}});
  Process& caller = job.start(0, "add:1 block:1");
  Process& callee = job.start(1, "hang");
  callee.await("blocking");
  callee.signal(SIGKILL);
  caller.await("the call to 'block'");
  ASSERT_TRUE(shows({"--worker", caller.await(" is at ")}, {"1 lost", "  nobody\n"}));
  caller.signal(SIGKILL);
  caller.wait();
  ASSERT_TRUE(ends_with(merge(), 0));
  expect_arrows(100);
  EXPECT_EQ(events("X", "handler", "block").at(0)["args"]["outcome"], "unfinished");
  EXPECT_EQ(events("X", "call", "block").at(0)["args"]["outcome"], "failed");
  EXPECT_EQ(events("i", "loss").at(0)["args"]["rank"], 1);
}

TEST_F(Timeline, KeepsTheLatestEventsWithinItsLimit) {
  const Environment variables{{"ROLLCALL_TRACE", parts_}, {"ROLLCALL_TRACE_BYTES", "512KiB"}};
  ASSERT_TRUE(ends_with(Process(run_scripts({}, {"flood:1 add:1 shutdown", "shutdown"}), variables), 0));
  ASSERT_EQ(parts().size(), 2U);
  for (const fs::path& part : parts()) EXPECT_LE(fs::file_size(part), 512U << 10);
  ASSERT_TRUE(ends_with(merge(), 0, {"only the latest events"}));
  const std::vector<Json> calls = events("X", "call", kAddAsText);
  ASSERT_GT(calls.size(), 3000U);
  EXPECT_LT(calls.size(), 4000U);
  EXPECT_EQ(calls[calls.size() - 93]["args"]["outcome"], "failed");
}

// Rank 1's part is changed into that of another host, whose wall clock is an hour behind.
TEST_F(Timeline, PutsHostsWhoseClocksDifferOnOneClock) {
  ASSERT_TRUE(
      ends_with(Process(run_scripts({}, {"add:1 shutdown", "shutdown"}), {{"ROLLCALL_TRACE", parts_}}), 0));
  for (const fs::path& part : parts()) {
    std::fstream file(part);
    detail::TraceHeader header;
    file.read(reinterpret_cast<char*>(&header), sizeof header);
    if (header.rank != 1) continue;
    header.clock = {'x'};
    header.wall_offset -= std::chrono::nanoseconds(std::chrono::hours(1)).count();
    file.seekp(0).write(reinterpret_cast<const char*>(&header), sizeof header);
  }
  ASSERT_TRUE(ends_with(merge(), 0));
  slack_ = 1e6;  // The error is at most half of the quickest call.
  expect_arrows(100);
}

TEST_F(Timeline, LeavesOutADamagedPartAndSaysSo) {
  ASSERT_TRUE(
      ends_with(Process(run_scripts({}, {"add:1 shutdown", "shutdown"}), {{"ROLLCALL_TRACE", parts_}}), 0));
  fs::resize_file(parts().at(0), 1000);
  std::ofstream(parts_ + "/notes.part") << "something else";
  EXPECT_TRUE(ends_with(
      merge(), 0,
      {"has been cut short; leaving it out", "is not one that a worker has written", "of 1 worker "}));
  EXPECT_EQ(events("X", "call", kAddAsText).size() + events("X", "handler", kAddAsText).size(), 100U);
}

TEST_F(Timeline, AMergeThatTakesLongCanBeStoppedAndDoneLater) {
  ASSERT_EQ(::mkfifo(file_.c_str(), 0600), 0);
  Process job(run_scripts({"--trace", file_}, {"flood:1 add:1 shutdown", "shutdown"}));
  std::ifstream reader(file_);
  ASSERT_EQ(reader.get(), '{');  // The rest is too much for a pipe, so the merge cannot end.
  job.signal(SIGTERM);
  EXPECT_TRUE(ends_with(job, 128 + SIGTERM, {"stopped while writing the timeline", "rollcall trace -o"}));
  fs::remove(file_);
  EXPECT_TRUE(ends_with(Process(command({"trace", "-o", file_, file_ + ".parts"})), 0,
                        {"the timeline of 2 workers"}));
}

TEST_F(Timeline, RefusesBadPathsAndKeepsTheOldFile) {
  std::ofstream(file_) << "old";
  EXPECT_TRUE(ends_with(merge(), 1, {"cannot open", parts_}));
  fs::create_directory(parts_);
  EXPECT_TRUE(ends_with(merge(), 2, {"no worker has recorded anything"}));
  EXPECT_EQ(fs::file_size(file_), 3U);
  EXPECT_TRUE(
      ends_with(Process(run_scripts({"--trace", parts_}, {"shutdown"})), 2, {"--trace", "is a folder"}));
  Process worker({built_program("status_worker"), "shutdown"}, {{"ROLLCALL_TRACE", file_}});
  EXPECT_NE(worker.await("ROLLCALL_TRACE").find("must be a folder"), std::string::npos);
}

}  // namespace
}  // namespace rollcall::test
