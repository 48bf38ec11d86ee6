// What a very large job costs its master: variant=flat or tiered, workers=N.
//
// Each worker is a thread that runs the library's own membership machine against a real store, over a
// socket of its own. Each 64 make a host, which is a process; when tiered, it has a proxy. Rank 0 and the
// store have a process to themselves, which is what is measured. Left out are the workers' ports and
// heartbeats.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <deque>
#include <mutex>
#include <thread>

#include "harness.h"
#include "membership/machine.h"
#include "rpc/control/store_runner.h"
#include "rpc/control/this_process.h"
#include "store/proxy/proxy.h"

namespace bench {
namespace {

using namespace rollcall::detail;
using rollcall::Duration;

constexpr int kWorkersPerHost = 64;
constexpr Duration kPatience{100};

// Drives one worker's membership machine on this thread. Nothing is ever pinged for real: every ping is
// answered.
class Worker {
 public:
  Worker(MembershipSettings settings, std::shared_ptr<rollcall::Store> store)
      : machine_(std::move(settings)), store_(std::move(store), {}) {}

  // Throws if the request fails.
  void run(Event request) {
    events_.push_back(std::move(request));
    for (has_ended_ = false; !has_ended_;) {
      if (events_.empty()) {
        std::this_thread::sleep_until(timer_);
        events_.emplace_back(event::TimerFired{});
      }
      std::vector<Effect> effects = machine_.step(events_.front(), rollcall::detail::Clock::now());
      events_.pop_front();
      for (const Effect& effect : effects) carry_out(effect);
    }
  }

  const View& view() const { return *view_; }

 private:
  void carry_out(const Effect& effect) {
    if (const auto* const call = std::get_if<effect::CallStore>(&effect)) {
      events_.emplace_back(event::StoreAnswered{call->id, store_.run(call->call, {})});
    } else if (const auto* const ping = std::get_if<effect::SendPing>(&effect)) {
      events_.emplace_front(event::PingAnswered{ping->target.worker.rank, ping->id, {ping->ping.log_index}});
    } else if (const auto* const idleness = std::get_if<effect::AwaitIdleness>(&effect)) {
      events_.emplace_back(event::ActivityCounted{idleness->id});
    } else if (const auto* const timer = std::get_if<effect::SetTimer>(&effect)) {
      timer_ = timer->when;
    } else if (const auto* const published = std::get_if<effect::PublishView>(&effect)) {
      view_ = published->view;
    } else if (const auto* const ended = std::get_if<effect::RequestEnded>(&effect)) {
      if (ended->failure) throw rollcall::Error(*ended->failure);
      has_ended_ = true;
    }
  }

  Machine machine_;
  StoreRunner store_;
  std::deque<Event> events_;
  TimePoint timer_;
  std::shared_ptr<const View> view_;
  bool has_ended_ = false;
};

class Host {
 public:
  explicit Host(int world_size) : world_size_(world_size) {}

  void run_worker(int rank, const std::shared_ptr<rollcall::Store>& store) {
    const int host = rank / kWorkersPerHost;
    // Never dialled.
    const std::string ip = concat("127.100.", host / 250, '.', host % 250 + 1);
    const rollcall::WorkerInfo info{concat("worker", rank), rank, ip, 30000 + rank % kWorkersPerHost};
    // No peer timeout, since the machine gets no events while this thread is in the store.
    MembershipSettings settings{.self = describe_this_process(info, world_size_, {"a token"}),
                                .peer_timeout = rollcall::forever,
                                .join_timeout = kPatience,
                                .value_bytes = store->limits().value_bytes};
    settings.self.host_id += concat('/', host);
    settings.decode_roster = [this](std::string_view table, int own_rank) {
      std::call_once(decoded_, [&] { roster_ = decode_table(table, own_rank); });
      return roster_;
    };
    Worker worker(std::move(settings), store);
    worker.run(event::JoinRequested{deadline_after(kPatience), rank == 0, true});
    check(worker.view().roster->size() == world_size_ && (*worker.view().roster)[rank] == info, "the table");
    using enum event::Requested;
    // The first barrier is the one that ends init_rpc.
    for (const event::Requested request : {barrier, barrier, enter_shutdown, drain}) worker.run(request);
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
    workers.emplace_back(
        [&, rank] { host.run_worker(rank, std::make_shared<rollcall::TcpStore>(options_for(endpoint))); });
  }
  for (std::thread& worker : workers) worker.join();
}

void run_master(const Cell& cell, const std::string& endpoint) {
  const auto start = bench::Clock::now();
  rollcall::TcpStoreOptions options = options_for(endpoint);
  options.is_master = true;
  options.expected_clients = cell.variant == "flat" ? cell.workers : 0;
  const auto store = std::make_shared<rollcall::TcpStore>(options);
  Host(cell.workers).run_worker(0, store);
  report("time", Seconds(bench::Clock::now() - start).count());

  const rollcall::StoreStats stats = store->server_stats();
  check(store->num_keys() == 1, "the number of keys left");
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
