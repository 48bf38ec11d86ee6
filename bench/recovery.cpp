// How soon `rollcall run --elastic` has replaced a worker that was killed, and whether the others pause.
//
//   start   from starting `rollcall run -n 2` until one worker has answered the other
//   worker  in an elastic job of three, from killing rank 2 until its replacement has answered rank 1
//   leader  the same for rank 0
//   quiet   the same job without a kill
//
// In the last three, rank 1 calls the third worker every millisecond meanwhile, and reports the longest gap
// between two answers.

#include <rollcall/rollcall.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>
#include <thread>

#include "harness.h"

namespace bench {
namespace {

using namespace std::chrono_literals;

// Each job gets one kill, because the launcher pauses before it restarts a worker that keeps failing.
constexpr int kJobs = 7;
constexpr auto kWindow = 100ms;  // For gaps. It is stretched if the replacement takes longer.
constexpr const char* kStartVariable = "BENCH_STARTED_AT";

constexpr rollcall::Function<int()> kPid{"pid"};

double milliseconds(Clock::duration time) { return 1e3 * Seconds(time).count(); }

Clock::duration replace(int victim, pid_t pid) {
  const auto start = Clock::now();
  check(kill(pid, SIGKILL) == 0, "kill's result");
  for (;;) {
    try {
      if (rollcall::rpc_sync(victim, kPid) != pid) return Clock::now() - start;
    } catch (const rollcall::Error& error) {
      if (error.code() != rollcall::ErrorCode::worker_lost) throw;
      rollcall::wait_for_worker(rollcall::to(victim).timeout(10s));
    }
  }
}

void observe(const Cell& cell) {
  const int victim = cell.workload == "leader" ? 0 : 2;
  const int bystander = 2 - victim;
  const pid_t victim_pid = rollcall::rpc_sync(victim, kPid);
  const pid_t bystander_pid = rollcall::rpc_sync(bystander, kPid);
  std::this_thread::sleep_for(50ms);  // The job's own start is not to count.

  auto replaced = std::async(std::launch::async, [&] {
    std::this_thread::sleep_for(10ms);
    return cell.workload == "quiet" ? Clock::duration() : replace(victim, victim_pid);
  });
  Clock::duration gap{};
  auto last = Clock::now();
  for (const auto end = last + kWindow; last < end || replaced.wait_for(0s) != std::future_status::ready;) {
    std::this_thread::sleep_for(1ms);
    check(rollcall::rpc_sync(bystander, kPid) == bystander_pid, "the bystander's answer");
    const auto now = Clock::now();
    gap = std::max(gap, now - last);
    last = now;
  }
  report("gap", milliseconds(gap));
  if (cell.workload == "quiet") return;
  report("time", milliseconds(replaced.get()));
  check(rollcall::incarnation(victim) == 1, "the replacement's incarnation");
}

void work(const Cell& cell, Clock::time_point started_at) {
  rollcall::serve(kPid, [] { return getpid(); });
  rollcall::init_rpc();
  if (rollcall::rank() == 1 && cell.workload == "start") {
    check(rollcall::rpc_sync(0, kPid) != getpid(), "the answer");
    report("time", milliseconds(Clock::now() - started_at));
  } else if (rollcall::rank() == 1) {
    observe(cell);
  }
  rollcall::shutdown();
}

void run_job(const Cell& cell) {
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::string> words{self.parent_path() / "rollcall", "run", "-n", "2"};
  if (cell.workload != "start") words = {words[0], "run", "-n", "3", "--elastic", "--max-restarts", "1"};
  words.insert(words.end(), {"--", self, cell.workload});
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

  // The steady clock is the same in every process of a host.
  setenv(kStartVariable, std::to_string(Clock::now().time_since_epoch().count()).c_str(), 1);
  pid_t pid = 0;
  check(posix_spawn(&pid, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0, "spawn's result");
  int status = 0;
  check(waitpid(pid, &status, 0) == pid && status == 0, "the job's exit status");
}

void run(const Cell& cell) {
  const auto workloads = {"start", "worker", "leader", "quiet"};
  check(std::ranges::count(workloads, cell.workload) == 1, "the workload");
  if (const char* const started_at = std::getenv(kStartVariable))
    return work(cell, Clock::time_point(Clock::duration(std::stoll(started_at))));
  for (int job = 0; job < kJobs; ++job) run_job(cell);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run_cell(argc, argv, bench::run); }
