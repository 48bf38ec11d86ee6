// A whole job of real processes that do nothing, from its start until all have exited. With variant=run,
// `rollcall run` starts each as a program; with variant=forked they are forks of this one, as PyTorch's are.

#include <rollcall/rollcall.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "harness.h"

namespace bench {
namespace {

void work(const Cell& cell, rollcall::Options options) {
  rollcall::init_rpc(std::move(options));
  check(rollcall::world_size() == cell.workers, "the world size");
  rollcall::shutdown();
}

void fork_workers(const Cell& cell) {
  const LoopbackSocket master;
  for (int rank = 0; rank < cell.workers; ++rank) {
    const pid_t pid = fork();
    check(pid >= 0, "fork's result");
    if (pid > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    work(cell, {.rank = rank,
                .world_size = cell.workers,
                .master_endpoint = "127.0.0.1:" + std::to_string(master.port),
                .token = "a token"});
    std::exit(0);
  }
}

void start_launcher(const Cell& cell) {
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe");
  const std::string count = std::to_string(cell.workers);
  std::vector<std::string> words{
      self.parent_path() / "rollcall", "run", "-n", count, "--", self, "worker", "workers=" + count};
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  pid_t pid = 0;
  check(posix_spawn(&pid, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0, "spawn's result");
}

void run(const Cell& cell) {
  if (cell.workload == "worker") return work(cell, {});
  check(cell.variant == "run" || cell.variant == "forked", "the variant");
  const auto start = Clock::now();
  cell.variant == "run" ? start_launcher(cell) : fork_workers(cell);
  for (int status = 0; wait(&status) > 0;) check(status == 0, "a process's exit status");
  report("time", Seconds(Clock::now() - start).count());
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  timeval total{};
  timeradd(&usage.ru_utime, &usage.ru_stime, &total);
  report("cpu", static_cast<double>(total.tv_sec) + 1e-6 * static_cast<double>(total.tv_usec));
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run_cell(argc, argv, bench::run); }
