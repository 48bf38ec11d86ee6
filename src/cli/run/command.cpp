#include "cli/run/command.h"

#include <rollcall/launch_info.h>

#include <limits>

#include "base/system.h"
#include "base/text.h"
#include "cli/run/supervisor.h"
#include "cli/run/watchdog.h"
#include "rendezvous/url.h"

namespace rollcall::detail {
namespace {

int read_node_rank(const RunArguments& arguments, int nodes) {
  if (!arguments.node_rank.empty()) {
    return static_cast<int>(Setting{"--node-rank", arguments.node_rank}.as_integer(0, nodes - 1));
  }
  if (nodes == 1) return 0;
  if (const auto index = read_variable("JOB_COMPLETION_INDEX")) {
    return static_cast<int>(index->as_integer(0, nodes - 1));
  }
  const LaunchInfo outer = launch_info();
  if (outer.world_size == nodes) return outer.rank;
  Setting{"--nnodes", arguments.nodes}.reject(
      "needs --node-rank, or a launcher that starts as many processes");
}

Endpoint read_master(const Setting& setting, int nodes) {
  const Url url = parse_url(setting);
  if ((url.scheme != "tcp" && url.scheme != "parallel") || !url.parameters.empty()) {
    setting.reject("must be HOST:PORT, where node 0 is to host the store");
  }
  Endpoint endpoint = url.endpoint();
  if (endpoint.port == 0 && nodes > 1) setting.reject("has port 0, which the other hosts cannot find");
  return endpoint;
}

Job read_job(const RunArguments& arguments) {
  Job job;
  job.command = arguments.command;
  if (job.command.empty()) {
    throw Error(ErrorCode::invalid_argument, "say what to run, as in: rollcall run -n 2 -- ./app");
  }
  job.workers = static_cast<int>(Setting{"-n", arguments.workers}.as_integer(1, kMaxWorldSize));
  job.nodes = static_cast<int>(Setting{"--nnodes", arguments.nodes}.as_integer(1, kMaxWorldSize));
  job.node_rank = read_node_rank(arguments, job.nodes);
  job.max_restarts = static_cast<int>(
      Setting{"--max-restarts", arguments.max_restarts}.as_integer(0, std::numeric_limits<int>::max()));
  job.keep_going = arguments.keep_going;
  job.prefix_output = !arguments.no_prefix;
  job.grace = Setting{"--grace", arguments.grace}.as_duration();
  if (const auto timeout = read_variable("ROLLCALL_JOIN_TIMEOUT")) job.join_timeout = timeout->as_duration();
  if (const auto timeout = read_variable("ROLLCALL_PEER_TIMEOUT")) job.peer_timeout = timeout->as_duration();

  // Inside a worker of another `rollcall run`, ROLLCALL_MASTER names that outer job's store, and is ignored.
  const auto inherited = read_variable("ROLLCALL_ATTEMPT") ? std::nullopt : read_variable("ROLLCALL_MASTER");
  if (!arguments.master.empty()) {
    job.master = read_master({"--master", arguments.master}, job.nodes);
  } else if (job.nodes == 1) {
    job.workers_meet_elsewhere = inherited.has_value();
  } else if (inherited) {
    job.master = read_master(*inherited, job.nodes);
  } else {
    Setting{"--nnodes", arguments.nodes}.reject("needs --master HOST:PORT, an address of node 0");
  }
  job.token = read_variable("ROLLCALL_TOKEN").value_or(Setting{}).value;
  if (job.token.empty() && job.nodes == 1) job.token = to_hex(random_bytes(16));
  return job;
}

}  // namespace

int run_command(const RunArguments& arguments) {
  const Job job = read_job(arguments);
  return run_with_watchdog([&](int signals) { return supervise(job, signals); });
}

}  // namespace rollcall::detail
