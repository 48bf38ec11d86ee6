#include "cli/run/elastic_node.h"

#include <algorithm>

#include "base/system.h"
#include "cli/common/timings.h"
#include "cli/run/node_join.h"

namespace rollcall::detail {
namespace {

using JobPhase = ElasticJobRecord::Phase;
using NodePresence = ElasticNodeRecord::Presence;

std::string describe_absence(int rank, const ElasticNodeRecord& node) {
  return concat("node ", rank, " (", node.owner, ") ",
                node.presence == NodePresence::lost
                    ? concat("is lost: it has been silent for ", node.peer_timeout)
                    : "was stopped");
}

}  // namespace

ElasticNode::ElasticNode(const Job& job, OutputRelay& output, const std::stop_token& stop)
    : job_(job),
      output_(output),
      stop_(stop),
      own_{.nonce = to_hex(random_bytes(8)),
           .owner = describe_this_run(),
           .workers = job.workers,
           // Without a limit, a host that has crashed could never be replaced.
           .peer_timeout = has_limit(job.peer_timeout) ? job.peer_timeout : Job().peer_timeout,
           .presence = NodePresence::present} {}

TimePoint ElasticNode::step(const NodeState& state, JobNews& news) {
  if (news.is_over || news.has_lost_keys) return kNever;
  if (!news.placement) {
    await_start(news);
    news.is_connected = store_.is_open();
    return next_look(news.placement ? kNever : came_at_);
  }
  const bool is_waiting = state.is_done || state.is_only_waiting;
  waiting_since_ = is_waiting ? std::min(waiting_since_, Clock::now()) : kNever;
  try {
    store_.open(deadline_after(std::min(kNodeRedialTimeout, own_.peer_timeout)));
    follow_job(state, news);
    if (!news.has_lost_keys) store_.note_success();
  } catch (const Error& error) {
    if (!is_outage(error)) throw;
    news.is_connected = false;
    if (store_.depends_on_node_zero()) throw Error(error.code(), concat("node 0 is lost: ", error.what()));
    store_.note_outage(error);
    news.is_over = state.is_done && store_.outage() >= own_.peer_timeout;
  }
  news.is_connected = store_.is_open();
  return next_look(waiting_since_);
}

// While it waits for others, it looks often at first, since they are seldom far behind.
TimePoint ElasticNode::next_look(TimePoint waiting_since) const {
  if (waiting_since == kNever) return deadline_after(interval_);
  const Duration pause =
      std::max<Duration>((Clock::now() - waiting_since) / 4, kShortestNodePause * job_.nodes);
  return deadline_after(std::min(pause, interval_));
}

void ElasticNode::await_start(JobNews& news) {
  store_.open(join_deadline_);
  std::string obstacle;
  try {
    if (has_entered_) table_.read_job();
    if (!has_found_own_store()) {
      obstacle = "the previous job has not freed the master's port";
    } else if (!has_entered_ || !is_in_job()) {
      has_entered_ = admission_.try_to_enter(own_);
      obstacle = admission_.obstacle();
      if (has_entered_ && job_.node_rank == 0) torch_master_.publish(store_.of_nodes(), store_.own_host());
    }
    if (has_entered_) obstacle = start_job_if_all_have_come();
    if (has_entered_ && is_in_job() && announce_start(news)) return;
  } catch (const Error& error) {
    // The store may have been that of an earlier job, which was just closing.
    if (!is_outage(error) || store_.depends_on_node_zero()) throw;
    store_.close();
    has_entered_ = false;
    obstacle = error.what();
  }
  check_wait(obstacle);
}

// Returns what is in the way otherwise.
std::string ElasticNode::start_job_if_all_have_come() {
  send_heartbeat({}, NodePresence::present);
  table_.read_nodes();
  std::vector<int> missing;
  std::string counts;
  for (int rank = 0; rank < job_.nodes; ++rank) {
    const ElasticNodeRecord& node = table_.nodes()[rank].record;
    if (node.is_absent()) missing.push_back(rank);
    counts += concat(node.workers, ' ');
  }
  if (!missing.empty()) return concat("missing node ", format_ranks(missing));
  table_.conclude([&](ElasticJobRecord& record) {
    if (!record.has_started()) record.worker_counts = counts;
  });
  return "";
}

// Returns whether the wait is over, because the job has started or never will.
bool ElasticNode::announce_start(JobNews& news) {
  const ElasticJobRecord current = table_.job().value_or(ElasticJobRecord());
  if (current.is_over()) {
    news.abort = current.failure.value_or(Failure{1, "the job has ended before this node could start"});
    news.is_over = true;
    return true;
  }
  if (!current.has_started()) return false;
  store_.settle();
  Placement placement = store_.place_workers(false);
  const NodeLayout ranks = read_layout(current.worker_counts, job_.node_rank);
  placement.layout.first_rank = ranks.first_rank;
  placement.layout.world_size = ranks.world_size;
  placement.layout.torch_master = TorchMaster::read(store_.of_nodes());
  placement.is_late = admission_.came_late();
  news.placement = std::move(placement);
  return true;
}

// Throws if the store belongs to a fixed job that is not over.
bool ElasticNode::has_found_own_store() {
  const std::optional<JobStore::Host> host = store_.find_host();
  if (!host || host->is_elastic) return true;
  has_entered_ = false;
  store_.close();
  if (host->is_closing) return false;
  throw Error(ErrorCode::join_conflict, concat("node ", job_.node_rank, " (", own_.owner,
                                               ") has --elastic, but node 0 (", host->owner, ") has not"));
}

// Logs now and then what this node waits for, and ends the job when the join timeout has passed.
void ElasticNode::check_wait(const std::string& obstacle) {
  try {
    wait_for_nodes_.check(obstacle);
  } catch (const Error& error) {
    if (!has_entered_) throw;
    table_.change_job([&](ElasticJobRecord& record) {
      if (record.has_started()) return;
      record.phase = JobPhase::aborted;
      record.failure = Failure{1, error.what()};
    });
  }
}

void ElasticNode::follow_job(const NodeState& state, JobNews& news) {
  table_.read_job();
  if (!table_.job()) {
    output_.say("the store has lost the job's keys, so no worker can be restarted from here on");
    news.has_lost_keys = news.is_over = true;
    return;
  }
  send_heartbeat(state, state.is_stopping ? NodePresence::stopping : NodePresence::present);
  tell_job(state);
  read_nodes(waiting_since_ != kNever);
  if (state.is_done) finish_if_all_are_done();
  watch_.refresh();
  require_own_job();

  const ElasticJobRecord current = table_.job().value_or(ElasticJobRecord());
  news.view = watch_.view();
  news.is_ending = current.phase == JobPhase::ending;
  news.is_deserted =
      is_deserted_.confirm(state.is_only_waiting && has_retired_founder() && watch_.has_no_member());
  if (!current.is_over()) return;
  news.verdict = current.failure;
  if (current.phase == JobPhase::aborted) {
    news.abort = current.failure;
  } else if (!state.is_done) {
    news.abort = Failure{1, "the job has ended without this node, which the others took for lost"};
  }
  news.is_over = news.abort || !is_store_still_needed();
  if (news.is_over) send_heartbeat(state, NodePresence::stopping);
}

void ElasticNode::require_own_job() const {
  if (is_in_job()) return;
  throw Error(ErrorCode::join_conflict, "another job has taken this one's place in the store");
}

void ElasticNode::send_heartbeat(const NodeState& state, NodePresence presence) {
  require_own_job();
  own_.heartbeat = own_.heartbeat % 1'000'000 + 1;
  own_.presence = presence;
  own_.has_retired = state.has_retired;
  own_.is_done = state.is_done;
  own_.failure = state.failure;
  if (table_.write_node(job_.node_rank, own_)) return;
  has_entered_ = false;
  throw Error(ErrorCode::join_conflict,
              concat("node ", job_.node_rank, " was silent for too long, and another run (",
                     table_.nodes()[job_.node_rank].record.owner, ") has taken its place"));
}

void ElasticNode::tell_job(const NodeState& state) {
  // The job cannot outlive its store.
  const bool aborts = state.aborts_job || (state.is_stopping && store_.is_hosted_here());
  table_.change_job([&](ElasticJobRecord& record) {
    // A program may call init_rpc again after shutdown(), so a job that was ending may be running once more.
    if (state.is_draining != has_said_draining_) {
      record.phase = state.is_draining ? JobPhase::ending : JobPhase::running;
    }
    if (!aborts) return;
    record.phase = JobPhase::aborted;
    record.failure = state.failure.value_or(Failure{1, "node 0, which hosts the store, was stopped"});
  });
  has_said_draining_ = state.is_draining;
}

// Every node reads every record. In a large job each does so more seldom, to keep the store's load linear.
void ElasticNode::read_nodes(bool is_urgent) {
  if (!is_urgent && Clock::now() < next_read_of_nodes_) return;
  const Duration pause = interval_ * (job_.nodes / kNodesReadPerHeartbeat);
  next_read_of_nodes_ = Clock::now() + std::chrono::ceil<Clock::duration>(pause);
  table_.read_nodes();
  if (!is_in_job() || table_.job().value_or(ElasticJobRecord()).is_over()) return;
  for (int rank = 0; rank < job_.nodes; ++rank) {
    const ElasticNodeRecord& node = table_.nodes()[rank].record;
    if (rank == job_.node_rank || node.is_absent() == was_absent_[rank]) continue;
    was_absent_[rank] = node.is_absent();
    output_.say(node.is_absent() ? concat(describe_absence(rank, node), "; a new run with --node-rank ", rank,
                                          " can take its place")
                                 : concat("node ", rank, " is back (", node.owner, ')'));
  }
}

void ElasticNode::finish_if_all_are_done() {
  require_own_job();
  std::optional<Failure> of_absent;
  std::optional<Failure> of_present;
  for (int rank = 0; rank < std::ssize(table_.nodes()); ++rank) {
    const ElasticNodeRecord& node = table_.nodes()[rank].record;
    if (!node.is_done && !node.is_absent()) return;
    if (!node.is_done && !of_absent) {
      of_absent = Failure{1, concat(describe_absence(rank, node), ", and no run has taken its place")};
    }
    if (!of_present) of_present = node.failure;
  }
  table_.conclude([&](ElasticJobRecord& record) {
    record.phase = JobPhase::finished;
    record.failure = of_absent ? of_absent : of_present;  // The workers may have failed over that absence.
  });
}

// The workers of an absent node do not count, since a new run would start them again.
bool ElasticNode::has_retired_founder() const {
  return std::ranges::any_of(table_.nodes(), [](const NodeTable::Node& node) {
    return node.record.has_retired && !node.record.is_absent() && node.signs_of_life > 0;
  });
}

// Added workers may outlive all founders.
bool ElasticNode::is_store_still_needed() {
  if (!store_.is_hosted_here() || !watch_.has_reachable_member()) return false;
  if (Clock::now() - waiting_since_ >= kConfirmationTime && !std::exchange(has_said_why_it_stays_, true)) {
    output_.say("keeping the store open for the workers that were added to the job");
  }
  return true;
}

void ElasticNode::leave(const NodeState& state) {
  if (!store_.is_open()) return;
  if (has_entered_) table_.read_job();
  if (has_entered_ && is_in_job()) {
    tell_job(state);
    send_heartbeat(state, NodePresence::gone);
    table_.read_nodes();
    finish_if_all_are_done();
  }
  if (!store_.is_hosted_here()) return;
  // The others get the time to read how the job has ended.
  const auto needs_store = [](const NodeTable::Node& node) {
    return node.record.presence == NodePresence::present;
  };
  for (Retry retry("the other nodes to leave", kNever, stop_);
       std::ranges::any_of(table_.nodes(), needs_store);) {
    retry.pause("");
    table_.read_nodes();
  }
}

}  // namespace rollcall::detail
