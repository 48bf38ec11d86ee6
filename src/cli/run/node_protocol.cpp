#include "cli/run/node_protocol.h"

#include "base/system.h"
#include "cli/run/node_keys.h"
#include "cli/run/node_records.h"
#include "rendezvous/hosting.h"

namespace rollcall::detail {

NodeProtocol::NodeProtocol(const Job& job, std::stop_token stop) : job_(job), stop_(std::move(stop)) {}

std::optional<ClusterEvent> NodeProtocol::poll(const std::stop_token& interruption) {
  if (Clock::now() >= next_heartbeat_) {
    next_heartbeat_ = deadline_after(heartbeats_.interval());
    heartbeats_.send();
    if (!has_started()) report_missing_nodes();
    if (has_started() && connection_.hosts_store) report_lost_nodes();
  }
  std::optional<ClusterEvent> event = events_.await_next(next_heartbeat_, interruption);
  return event && accept(*event) ? event : std::nullopt;
}

// Acts on an event, and returns whether to pass it on.
bool NodeProtocol::accept(const ClusterEvent& event) {
  // Two nodes may both have posted `started`, or the end of one attempt.
  if (event.kind == ClusterEvent::Kind::started && has_started()) return false;
  if (event.kind == ClusterEvent::Kind::ended) {
    if (event.failure.text != concat(attempt_)) return false;
    ++attempt_;
  }
  try {
    if (event.kind == ClusterEvent::Kind::started) start(event.failure.text);
  } catch (const Error& error) {
    abort({1, concat("node ", job_.node_rank, " cannot start: ", error.what())});
    return false;
  }
  return true;
}

void NodeProtocol::start(std::string_view worker_counts) {
  NodeLayout layout = read_layout(worker_counts, job_.node_rank);
  const std::string master = connection_.master.to_string();
  layout.master_endpoint = master;
  layout.master_url = job_.nodes == 1 ? concat("tcp://", master, "?hosted=true")
                                      : concat("parallel://", master, "?hosted=true&proxy=", start_proxy());
  if (connection_.offers_every_address) layout.master_url += "&every_address=true";
  layout.torch_master = TorchMaster::read(store_);
  layout_ = std::move(layout);
}

// Returns its name.
std::string NodeProtocol::start_proxy() {
  std::string name = "rollcall-proxy-" + to_hex(random_bytes(8));
  proxy_.emplace(name, store_options(node_participant(job_), connection_.master,
                                     deadline_after(job_.peer_timeout), stop_));
  return name;
}

// Logs now and then which nodes have not joined, and ends the job when the join timeout has passed.
void NodeProtocol::report_missing_nodes() {
  if (Clock::now() < wait_for_nodes_.next_report()) return;
  const std::vector<int> missing = missing_nodes(store_, job_.nodes);
  try {
    wait_for_nodes_.check(concat("missing node ", format_ranks(missing)));
  } catch (const Error& error) {
    events_.abort_unless_started(error.what());
  }
}

void NodeProtocol::report_lost_nodes() {
  for (const int node : heartbeats_.find_lost()) {
    store_.set(node_keys::left(node), "");
    const std::string owner = NodeRecord::decode(store_.get(node_keys::record(node))).owner;
    events_.post(
        {job_.keep_going ? ClusterEvent::Kind::failed : ClusterEvent::Kind::aborted,
         {1, concat("node ", node, " (", owner, ") is lost: it has been silent for ", job_.peer_timeout)}});
  }
  if (!job_.keep_going) return;

  // With a node lost, the count of nodes whose workers are gone may never be complete. Nor can the lost ones
  // be subtracted, since they may have been counted. So node 0 looks at the key of each living node.
  Store::Keys awaited;
  for (int node = 0; node < job_.nodes; ++node) {
    if (!heartbeats_.is_lost(node)) awaited.push_back(node_keys::workers_gone(attempt_, node));
  }
  if (std::ssize(awaited) < job_.nodes && store_.check(awaited)) {
    events_.post({ClusterEvent::Kind::ended, {0, concat(attempt_)}});
  }
}

void NodeProtocol::report_failure(int attempt, const Failure& failure) {
  if (store_.compare_set(node_keys::first_failure(attempt), "", concat(job_.node_rank)).swapped) {
    events_.post({ClusterEvent::Kind::failed, failure});
  }
}

void NodeProtocol::report_workers_gone(int attempt) {
  store_.set(node_keys::workers_gone(attempt, job_.node_rank), "");
  if (store_.add(node_keys::workers_gone_count(attempt), 1) < job_.nodes) return;
  // A repeated request may have counted a node twice, so the nodes' own keys decide.
  const auto key_of = [attempt](int node) { return node_keys::workers_gone(attempt, node); };
  if (store_.check(node_keys::of_all(job_.nodes, key_of))) {
    events_.post({ClusterEvent::Kind::ended, {0, concat(attempt)}});
  }
}

void NodeProtocol::abort(const Failure& failure) { events_.post({ClusterEvent::Kind::aborted, failure}); }

void NodeProtocol::leave() {
  store_.multi_set({node_keys::kOver, node_keys::left(job_.node_rank)}, {"", ""});
  if (!connection_.hosts_store) return;
  // A node with another --nnodes may have a record beyond this job's ranks, so the records are listed.
  Store::Keys awaited;
  for (const std::string& record : store_.list_keys(node_keys::kRecords)) {
    awaited.push_back(node_keys::left(node_of_record(record)));
  }
  store_.wait(awaited, forever);
}

}  // namespace rollcall::detail
