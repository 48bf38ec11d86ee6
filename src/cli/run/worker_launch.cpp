#include "cli/run/worker_launch.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "base/cpu.h"
#include "base/text.h"
#include "cli/run/node_keys.h"
#include "cli/run/processes.h"
#include "net/socket.h"

namespace rollcall::detail {
namespace {

int count_cores_to_share() {
  static const int cores = static_cast<int>(std::clamp<double>(read_cpu_quota(), 1, count_usable_cores()));
  return cores;
}

// OpenMP takes every core by default, and workers that all do so slow each other down.
std::optional<int> choose_openmp_threads(const Job& job) {
  if (job.workers == 1 || read_variable("OMP_NUM_THREADS")) return std::nullopt;
  return std::max(1, count_cores_to_share() / job.workers);
}

// The user's own values stay, unless they belong to an outer job or name the port of this command's store.
void add_torch_master(const Job& job, const Endpoint& master, Variables& variables) {
  if (master.port == 0) return;
  const auto port = read_variable("MASTER_PORT");
  if (job.is_nested || !read_variable("MASTER_ADDR")) variables["MASTER_ADDR"] = master.host;
  if (job.is_nested || !port || port->value == concat(job.master.port))
    variables["MASTER_PORT"] = concat(master.port);
}

// An added worker has no rank yet, and other commands may add workers that write to the same folder.
std::string log_path(const Job& job, int number) {
  if (job.log_folder.empty()) return "";
  if (job.adds_workers)
    return concat(job.log_folder, "/added-", host_name(), '-', ::getppid(), '-', number, ".log");
  return concat(job.log_folder, "/rank-", number, ".log");
}

}  // namespace

pid_t launch_worker(const Job& job, const NodeLayout& layout, int local_rank, Variables variables,
                    OutputRelay& output) {
  variables["LOCAL_RANK"] = concat(local_rank);
  variables["LOCAL_WORLD_SIZE"] = concat(job.workers);
  if (const auto threads = choose_openmp_threads(job)) variables["OMP_NUM_THREADS"] = concat(*threads);
  if (!job.trace_folder.empty()) variables["ROLLCALL_TRACE"] = job.trace_folder;
  add_torch_master(job, layout.torch_master, variables);

  const int number = layout.first_rank + local_rank;
  const std::string prefix = job.prefix_output ? concat(job.adds_workers ? "[+" : "[", number, "] ") : "";
  const auto [lines, errors] = output.open(prefix, log_path(job, number));
  return spawn(job.command_of(local_rank), variables, number == 0 ? STDIN_FILENO : -1, lines.get(),
               errors.get());
}

void announce_defaults(const Job& job, OutputRelay& output) {
  if (const auto threads = choose_openmp_threads(job)) {
    output.say(concat("setting OMP_NUM_THREADS=", *threads, ", as ", job.workers, " workers share ",
                      count_cores_to_share(), count_cores_to_share() == 1 ? " core" : " cores"));
  }
}

void TorchMaster::publish(Store& nodes, const std::string& own_host) {
  if (!reservation_) reservation_ = reserve_port();
  nodes.set(node_keys::kTorchMaster,
            Endpoint{own_host, local_address(reservation_.get()).endpoint().port}.to_string());
}

Endpoint TorchMaster::read(Store& nodes) {
  if (!nodes.check({node_keys::kTorchMaster})) return {};
  return parse_endpoint({"node 0's address", nodes.get(node_keys::kTorchMaster)});
}

}  // namespace rollcall::detail
