#include "cli/run/node_join.h"

#include <unistd.h>

#include "base/retry.h"
#include "base/system.h"
#include "cli/run/event_log.h"
#include "cli/run/node_keys.h"
#include "cli/run/node_records.h"
#include "cli/run/redialling_store.h"
#include "rendezvous/hosting.h"

namespace rollcall::detail {
namespace {

NodeConnection connect_node(const Job& job, TimePoint deadline, const std::stop_token& stop) {
  const Participant self = node_participant(job);
  Endpoint master = job.master;
  const OpenedStore opened =
      master.port == 0 ? host_store(self, master, stop) : open_store_at(self, master, deadline, stop);
  if (opened.hosts_store) master.host = opened.advertised_host;
  return {std::make_shared<PrefixStore>(node_keys::kPrefix, opened.store), master, opened.hosts_store,
          opened.hosts_store && !opened.other_hosts.empty()};
}

// The store of a job that is over stays open until its last node has left, and may close at any moment.
bool reached_previous_job(const NodeConnection& connection) {
  try {
    return !connection.hosts_store && connection.store->check({node_keys::kOver});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    return true;
  }
}

NodeConnection connect_to_current_job(const Job& job, TimePoint deadline, const std::stop_token& stop) {
  for (Retry retry("the previous job to free the master's port", deadline, stop);; retry.pause("")) {
    NodeConnection connection = connect_node(job, deadline, stop);
    if (!reached_previous_job(connection)) return connection;
  }
}

// Returns the record that it has stored.
std::string claim_node_rank(Store& store, const Job& job, TimePoint deadline) {
  const NodeRecord own{job.workers,
                       concat("--nnodes ", job.nodes, " --max-restarts ", job.max_restarts,
                              job.keep_going ? " --keep-going" : ""),
                       describe_this_run()};
  store.set(node_keys::heartbeat(job.node_rank), "0");
  const CompareSetResult claim = store.compare_set(node_keys::record(job.node_rank), "", own.encode());
  if (!claim.swapped) {
    const std::string reason = concat("--node-rank ", job.node_rank, " was given twice: to ",
                                      NodeRecord::decode(claim.value).owner, ", and to ", own.owner);
    EventLog(store).abort_unless_started(reason);
    throw Error(ErrorCode::join_conflict, reason);
  }
  const NodeRecord first = NodeRecord::decode(store.get(node_keys::record(0), timeout_until(deadline)));
  if (first.settings != own.settings) {
    const std::string reason = concat("node ", job.node_rank, " (", own.owner, ") has ", own.settings,
                                      ", but node 0 (", first.owner, ") has ", first.settings);
    EventLog(store).abort_unless_started(reason);
    store.set(node_keys::left(job.node_rank), "");  // Node 0 waits for every node that has a record.
    throw Error(ErrorCode::join_conflict, reason);
  }
  return claim.value;
}

void post_start_if_last(Store& store, int nodes) {
  if (store.add(node_keys::kArrived, 1) < nodes) return;
  const Store::Keys records = node_keys::of_all(nodes, node_keys::record);
  if (!store.check(records)) return;  // A repeated request has counted a node twice.
  std::string worker_counts;
  for (const std::string& record : store.multi_get(records)) {
    worker_counts += concat(NodeRecord::decode(record).workers, ' ');
  }
  EventLog(store).post({ClusterEvent::Kind::started, {0, worker_counts}});
}

}  // namespace

Participant node_participant(const Job& job) {
  return {.rank = job.node_rank,
          .world_size = job.nodes,
          .credentials = job.credentials,
          .silence_timeout = job.peer_timeout,
          .single_host = job.nodes == 1,
          .spans_hosts = job.nodes > 1,
          .role = "node",
          .checks_run_id = false};
}

std::string describe_this_run() { return concat("host ", host_name(), ", pid ", ::getppid()); }

NodeConnection join_nodes(const Job& job, TorchMaster& torch_master, TimePoint deadline,
                          const std::stop_token& stop) {
  NodeConnection connection = connect_to_current_job(job, deadline, stop);
  Store& store = *connection.store;
  if (job.node_rank == 0 && !connection.hosts_store && !store.check({node_keys::record(0)})) {
    throw Error(ErrorCode::unavailable,
                concat("node 0 cannot host the store at ", connection.master.to_string(),
                       ": the port is taken by another store"));
  }
  if (connection.hosts_store) torch_master.publish(store, connection.master.host);
  std::string record = claim_node_rank(store, job, deadline);
  connection.store = std::make_shared<RediallingStore>(connection.store, node_keys::record(job.node_rank),
                                                       std::move(record), job.peer_timeout, stop);
  post_start_if_last(*connection.store, job.nodes);
  return connection;
}

std::vector<int> missing_nodes(Store& store, int nodes) {
  std::vector<int> missing;
  for (const std::string& key : store.missing(node_keys::of_all(nodes, node_keys::record))) {
    missing.push_back(node_of_record(key));
  }
  return missing;
}

NodeLayout read_layout(std::string_view worker_counts, int node_rank) {
  NodeLayout layout;
  int node = 0;
  for (const std::string_view count : split(trim(worker_counts), ' ')) {
    if (node++ == node_rank) layout.first_rank = layout.world_size;
    layout.world_size += number_in(count, kMaxWorldSize);
    if (layout.world_size > kMaxWorldSize) {
      throw Error(ErrorCode::invalid_argument, concat("a job can have at most ", kMaxWorldSize, " workers"));
    }
  }
  return layout;
}

}  // namespace rollcall::detail
