#include "cli/run/command.h"

#include <rollcall/launch_info.h>

#include <algorithm>
#include <limits>

#include "base/system.h"
#include "base/text.h"
#include "cli/common/process_setup.h"
#include "cli/common/timings.h"
#include "cli/common/token_server.h"
#include "cli/run/elastic_supervisor.h"
#include "cli/run/supervisor.h"
#include "cli/run/traced_job.h"
#include "cli/run/watchdog.h"
#include "rendezvous/url.h"

namespace rollcall::detail {
namespace {

// Enough to outlive a few accidents, and few enough that a worker with a bug soon ends the job.
constexpr const char* kDefaultElasticRestarts = "3";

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
    setting.reject("must be HOST:PORT, where node 0 is to host the store; any other store needs --elastic");
  }
  Endpoint endpoint = url.endpoint();
  if (endpoint.port == 0 && nodes > 1) setting.reject("has port 0, which the other hosts cannot find");
  return endpoint;
}

// An elastic job's nodes use the store themselves, so they must understand its URL.
void read_elastic_master(const Setting& setting, Job& job) {
  Url url = parse_url(setting);
  if (url.take("rank") || url.take("world_size")) setting.reject("must not give a rank or a world size");
  if (const auto run_id = url.take("run_id")) job.run_id = run_id->value;
  if (const auto timeout = url.take("timeout")) {
    job.join_timeout = timeout->as_duration();
    job.join_timeout_in_url = timeout->value;
  }
  if (url.scheme == "etcd" || url.scheme == "c10d" || (url.scheme == "file" && job.adds_workers)) {
    job.store_runs_elsewhere = true;
    job.other_store = std::move(url);
    return;
  }
  if (url.scheme != "tcp" && url.scheme != "parallel") {
    setting.reject("must be HOST:PORT, or a URL with tcp://, parallel://, etcd:// or c10d://");
  }
  const auto hosted = url.take("hosted");
  job.store_runs_elsewhere = job.adds_workers || (hosted && hosted->as_bool());
  // A worker may add others with its own ROLLCALL_MASTER, which names the proxy of its `run`.
  job.wants_proxy = url.scheme == "parallel" && !url.take("proxy");
  url.reject_leftovers();
  job.master = url.endpoint();
  if (job.master.port == 0 && (job.nodes > 1 || job.store_runs_elsewhere)) {
    setting.reject("has port 0, which the other processes cannot find");
  }
}

void read_join(const Setting& setting, Job& job) {
  job.adds_workers = true;
  if (!read_variable("ROLLCALL_JOIN_TIMEOUT")) job.join_timeout = kFindJobTimeout;
  read_elastic_master(setting, job);
  job.credentials = find_credentials(setting, kTokenServerTimeout);
}

void read_store_and_token(const RunArguments& arguments, Job& job) {
  // Inside a worker of another `rollcall run`, ROLLCALL_MASTER names that outer job's store, and is ignored.
  const auto inherited = job.is_nested ? std::nullopt : read_variable("ROLLCALL_MASTER");
  const auto master = arguments.master.empty() ? inherited : Setting{"--master", arguments.master};
  if (!master) {
    if (job.nodes > 1)
      Setting{"--nnodes", arguments.nodes}.reject("needs --master HOST:PORT, an address of node 0");
  } else if (job.is_elastic) {
    read_elastic_master(*master, job);
  } else if (arguments.master.empty() && job.nodes == 1) {
    job.workers_meet_elsewhere = true;
  } else {
    job.master = read_master(*master, job.nodes);
  }
  job.credentials = Credentials::or_variables();
  job.token_is_random = job.credentials.token.empty() && job.nodes == 1 && !job.store_runs_elsewhere;
  if (job.token_is_random) job.credentials.token = to_hex(random_bytes(16));
  job.credentials.checked();
}

// Without --multi-prog, a ':' is one of the program's own arguments.
void read_programs(const RunArguments& arguments, Job& job) {
  const std::vector<std::string>& words = arguments.command;
  std::string count = arguments.workers;
  job.workers = 0;
  for (auto first = words.begin();;) {
    const auto last = arguments.multi_prog ? std::find(first, words.end(), ":") : words.end();
    if (first == last)
      throw Error(ErrorCode::invalid_argument, "say what to run, as in: rollcall run -n 2 -- ./app");
    const auto workers = static_cast<int>(Setting{"-n", count}.as_integer(1, kMaxWorldSize - job.workers));
    job.programs.push_back({workers, {first, last}});
    job.workers += workers;
    if (last == words.end()) return;
    if (words.end() - last < 4 || last[1] != "-n" || last[3] != "--")
      throw Error(ErrorCode::invalid_argument,
                  "with --multi-prog, each ':' must be followed by -n N -- PROGRAM");
    count = last[2];
    first = last + 4;
  }
}

Job read_job(const RunArguments& arguments) {
  Job job;
  read_programs(arguments, job);
  job.nodes = static_cast<int>(Setting{"--nnodes", arguments.nodes}.as_integer(1, kMaxWorldSize));
  job.node_rank = read_node_rank(arguments, job.nodes);
  job.is_elastic = arguments.elastic || arguments.join;
  job.is_nested = read_variable("ROLLCALL_ATTEMPT").has_value();
  const Setting restarts{"--max-restarts",
                         arguments.max_restarts.value_or(job.is_elastic ? kDefaultElasticRestarts : "0")};
  job.max_restarts = static_cast<int>(restarts.as_integer(0, std::numeric_limits<int>::max()));
  job.keep_going = arguments.keep_going;
  job.prefix_output = !arguments.no_prefix;
  job.grace = Setting{"--grace", arguments.grace}.as_duration();
  if (const auto timeout = read_variable("ROLLCALL_JOIN_TIMEOUT")) job.join_timeout = timeout->as_duration();
  if (const auto timeout = read_variable("ROLLCALL_PEER_TIMEOUT")) job.peer_timeout = timeout->as_duration();
  job.run_id = read_variable("ROLLCALL_RUN_ID").value_or(Setting{}).value;
  if (arguments.join) {
    read_join({"--join", *arguments.join}, job);
  } else {
    read_store_and_token(arguments, job);
  }
  if (!arguments.log_dir.empty()) job.log_folder = make_folder({"--log-dir", arguments.log_dir});
  return job;
}

}  // namespace

int run_command(const RunArguments& arguments) {
  Job job = read_job(arguments);
  std::optional<TracedJob> traced;
  if (!arguments.trace.empty())
    job.trace_folder = traced.emplace(Setting{"--trace", arguments.trace}).folder();
  return run_with_watchdog([&](int signals) {
    const int status = job.is_elastic ? supervise_elastic(job, signals) : supervise(job, signals);
    if (traced) traced->finish(job, status, signals);
    return status;
  });
}

}  // namespace rollcall::detail
