// The metrics, as Prometheus's own programs read them.

#include <csignal>
#include <fstream>

#include "net/socket.h"
#include "status/scripted_job.h"
#include "support/requirements.h"

namespace rollcall::test {
namespace {

// Asks until the answer holds `expected`, since the server takes a moment to start and to scrape.
testing::AssertionResult answers(const ReservedPort& server, const std::string& query,
                                 const std::string& expected) {
  for (const auto deadline = detail::deadline_after(kPatience);; ::poll(nullptr, 0, 100)) {
    const auto result = ends_with(
        Process({"promtool", "query", "instant", "http://" + server.endpoint(), query}, {{"no_proxy", "*"}}),
        0, {expected});
    if (result || detail::Clock::now() > deadline) return result;
  }
}

TEST(Prometheus, PromtoolAcceptsTheOutput) {
  REQUIRE_PROGRAMS("promtool");
  Process run(run_scripts({}, {"add:1 queue:1", "hang"}));
  ASSERT_TRUE(shows(
      {"--master", master_of(run), "--prometheus"},
      {"# TYPE rollcall_call_duration_seconds histogram\n", "# TYPE rollcall_credit_wait_seconds histogram\n",
       "# TYPE rollcall_queue_duration_seconds histogram\n",
       "# TYPE rollcall_handler_duration_seconds histogram\n"}));
  EXPECT_TRUE(ends_with(Process({"bash", "-o", "pipefail", "-c",
                                 R"("$0" status --master "$1" --prometheus | promtool check metrics)",
                                 built_program("rollcall"), master_of(run)}),
                        0));
}

TEST(Prometheus, ScrapesTheListenerUntilTheJobEnds) {
  REQUIRE_PROGRAMS("prometheus", "promtool");
  Process run(run_scripts({}, {"queue:1", "hang"}));
  run.await(" is at ");
  Process listener(command({"status", "--master", master_of(run), "--listen", "0"}));
  const int port = std::stoi(listener.await("serving metrics at http://127.0.0.1:"));
  const detail::Fd silent = detail::start_connect(detail::resolve({"127.0.0.1", port}).front());

  const TemporaryFolder folder;
  std::ofstream(folder.path() / "config.yml")
      << "scrape_configs: [{job_name: job, scrape_interval: 1s, "
      << "static_configs: [{targets: ['127.0.0.1:" << port << "']}]}]\n";
  const ReservedPort web;
  const Process server({"prometheus", concat("--config.file=", (folder.path() / "config.yml").string()),
                        concat("--storage.tsdb.path=", (folder.path() / "data").string()),
                        "--web.listen-address=" + web.endpoint()});
  EXPECT_TRUE(answers(web, "sum(rollcall_calls_queued)", "=> 46 @"));
  EXPECT_TRUE(answers(
      web,
      R"(histogram_quantile(0.5, rollcall_handler_duration_seconds_bucket{function="rollcall.object.Slow.work"}) > bool 0.03)",
      "=> 1 @"));

  run.signal(SIGTERM);
  EXPECT_TRUE(ends_with(listener, 0, {"the job has ended"}));
}

}  // namespace
}  // namespace rollcall::test
