// What a very large job costs its master: variant=flat or tiered, workers=N.
//
// Each worker is a thread that runs the library's own join, barrier and leave against a real store, over a
// socket of its own. Each 64 make a host, which is a process; when tiered, it has a proxy. Rank 0 and the
// store have a process to themselves, which is what is measured. Left out are the workers' ports and
// heartbeats.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <mutex>
#include <thread>

#include "harness.h"
#include "rpc/job/join.h"
#include "rpc/job/rounds.h"
#include "store/proxy/proxy.h"

namespace bench {
namespace {

using namespace rollcall::detail;
using rollcall::Duration;

constexpr int kWorkersPerHost = 64;
constexpr Duration kPatience{100};

class NobodyDies final : public Liveness {
 public:
  void enter_generation(const std::string&) override {}
  bool answers(const Member&, Duration) override { return true; }
  void watch(const rollcall::WorkerInfo&, bool, std::function<void(const std::string&)>) override {}
  void end_watches() override {}
};

class Host {
 public:
  explicit Host(int world_size) : world_size_(world_size) {}

  void run_worker(int rank, rollcall::Store& store) {
    const int host = rank / kWorkersPerHost;
    // Never dialled.
    const std::string ip = concat("127.100.", host / 250, '.', host % 250 + 1);
    Member self =
        Member::here({concat("worker", rank), rank, ip, 30000 + rank % kWorkersPerHost}, world_size_);
    self.host_id += concat('/', host);
    NobodyDies liveness;
    Joined joined = join_job({store, liveness, self, kPatience, deadline_after(kPatience), true, rank == 0});
    std::call_once(decoded_, [&] { roster_ = decode_table(joined.table, rank); });
    std::string().swap(joined.table);
    check(roster_->size() == world_size_ && (*roster_)[rank] == self.info, "the table");

    Losses losses;
    Activity activity;
    Rounds rounds({store, *roster_, rank, losses, liveness}, joined.generation);
    rounds.barrier();  // The one that ends init_rpc.
    rounds.barrier();
    rounds.gather_leavers();
    check(rounds.drain_and_depart(activity).empty(), "the list of losses");
  }

 private:
  const int world_size_;
  std::once_flag decoded_;
  std::shared_ptr<const Roster> roster_;  // One for the host, or the job would not fit into one machine.
};

rollcall::TcpStoreOptions options_for(const std::string& endpoint) {
  return {.endpoint = endpoint, .token = "a token", .run_id = "", .connect_timeout = kPatience};
}

void run_host(const Cell& cell, int number, std::string endpoint) {
  std::optional<StoreProxy> proxy;
  if (cell.variant == "tiered") {
    const std::string name = concat("rollcall-bench-", getpid());
    proxy.emplace(name, options_for(endpoint));
    endpoint = "unix:" + name;
  }
  Host host(cell.workers);
  std::vector<std::thread> workers;
  const int end = std::min(cell.workers, (number + 1) * kWorkersPerHost);
  for (int rank = std::max(1, number * kWorkersPerHost); rank < end; ++rank) {
    // An exception ends the process, and so the run.
    workers.emplace_back([&, rank] {
      rollcall::TcpStore store(options_for(endpoint));
      host.run_worker(rank, store);
    });
  }
  for (std::thread& worker : workers) worker.join();
}

void run_master(const Cell& cell, const std::string& endpoint) {
  const auto start = bench::Clock::now();
  rollcall::TcpStoreOptions options = options_for(endpoint);
  options.is_master = true;
  options.expected_clients = cell.variant == "flat" ? cell.workers : 0;
  rollcall::TcpStore store(options);
  Host(cell.workers).run_worker(0, store);
  report("time", Seconds(bench::Clock::now() - start).count());

  const rollcall::StoreStats stats = store.server_stats();
  check(store.num_keys() == 0, "the number of keys left");
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  report("connections", static_cast<double>(stats.connections));
  report("traffic", static_cast<double>(stats.bytes_received + stats.bytes_sent) / 1e6);
  report("cpu", static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  report("resident", static_cast<double>(usage.ru_maxrss) / 1024);
}

void start_process(const std::function<void()>& body) {
  const pid_t pid = fork();
  check(pid >= 0, "fork's result");
  if (pid > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // This is what ends the rest after a failure.
  body();
  std::exit(0);
}

void run(const Cell& cell) {
  check(cell.variant == "flat" || cell.variant == "tiered", "the variant");
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);

  const LoopbackSocket master;
  const std::string endpoint = concat("127.0.0.1:", master.port);
  start_process([&] { run_master(cell, endpoint); });
  for (int host = 0; host * kWorkersPerHost < cell.workers; ++host) {
    start_process([&] { run_host(cell, host, endpoint); });
  }
  for (int status = 0; wait(&status) > 0;) check(status == 0, "a process's exit status");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run_cell(argc, argv, bench::run); }
