#include "cli/run/node_admission.h"

#include <algorithm>

#include "base/system.h"
#include "base/text.h"
#include "cli/common/timings.h"
#include "cli/run/node_join.h"

namespace rollcall::detail {
namespace {

// A `run` that was killed a moment ago may still have had a heartbeat or two under way.
constexpr int kSignsThatProveLife = 3;

}  // namespace

bool NodeAdmission::try_to_enter(ElasticNodeRecord& own) {
  table_.read_job();
  if (!table_.job()) start_job();
  for (;;) {
    const ElasticJobRecord current = table_.job().value_or(ElasticJobRecord());
    table_.read_nodes();
    const std::optional<Error> conflict = find_conflict(current);
    if (!conflict && !current.is_over()) break;
    if (!may_start_job(current)) {
      const auto is_alive = [](const NodeTable::Node& node) { return node.signs_of_life > 0; };
      if (conflict && !current.is_over() && std::ranges::any_of(table_.nodes(), is_alive)) refuse(*conflict);
      return wait_for("the nodes of an earlier job in this store have not gone");
    }
    start_job();
  }

  const NodeTable::Node& holder = table_.nodes()[job_.node_rank];
  if (!holder.record.is_absent() && holder.record.nonce != own.nonce) {
    const bool is_staying = holder.record.presence == ElasticNodeRecord::Presence::present;
    if (is_staying && holder.signs_of_life >= kSignsThatProveLife) {
      const char* const advice =
          job_.store_runs_elsewhere ? "; jobs that share a store need a run_id each" : "";
      refuse(Error(ErrorCode::join_conflict, concat("--node-rank ", job_.node_rank, " was given twice: to ",
                                                    holder.record.owner, ", and to ", own.owner, advice)));
    }
    return wait_for(concat("node ", job_.node_rank, " (", holder.record.owner,
                           ") has not gone, nor been silent for ", holder.record.peer_timeout));
  }
  own.job_id = table_.job().value_or(ElasticJobRecord()).id;
  // Asked before the claim, which may be the one that lets another node start the job.
  came_late_ = table_.job().value_or(ElasticJobRecord()).has_started();
  return claim_rank(own);
}

bool NodeAdmission::claim_rank(const ElasticNodeRecord& own) {
  if (!table_.write_node(job_.node_rank, own)) return false;
  table_.change_job([&](ElasticJobRecord& record) {
    if (!find_conflict(record)) record.last_to_enter = own.nonce;
  });
  const ElasticJobRecord current = table_.job().value_or(ElasticJobRecord());
  if (current.id != own.job_id) return false;
  if (current.last_to_enter == own.nonce && !current.is_over()) return true;
  ElasticNodeRecord withdrawn = own;
  withdrawn.presence = ElasticNodeRecord::Presence::gone;
  table_.write_node(job_.node_rank, withdrawn);
  return false;
}

bool NodeAdmission::wait_for(std::string obstacle) {
  obstacle_ = std::move(obstacle);
  return false;
}

bool NodeAdmission::may_start_job(const ElasticJobRecord& previous) {
  if (previous.is_over() && !store_.is_hosted_here() && store_.find_host()) {
    store_.close();  // That store is about to go with its job, and the next one will be at the same address.
    return false;
  }
  if (!table_.is_anybody_present()) return true;
  if (!previous.is_over()) return false;
  // Its nodes get some time to read how it ended.
  previous_job_ends_at_ = std::min(previous_job_ends_at_, deadline_after(kNodeLeaveTimeout));
  return Clock::now() >= previous_job_ends_at_;
}

void NodeAdmission::start_job() {
  table_.replace_job({.id = to_hex(random_bytes(8)),
                      .nodes = job_.nodes,
                      .settings = elastic_settings(job_),
                      .token_tag = store_.token_tag()});
}

std::optional<Error> NodeAdmission::find_conflict(const ElasticJobRecord& running) const {
  if (running.token_tag != store_.token_tag()) {
    return Error(ErrorCode::unauthenticated,
                 "the store is in use by a job with another token or TLS setting; give all hosts the same "
                 "ROLLCALL_TOKEN and ROLLCALL_TLS, or each job "
                 "a run_id of its own");
  }
  const auto conflict = [this](const std::string& problem) {
    return Error(ErrorCode::join_conflict,
                 concat("node ", job_.node_rank, " (", describe_this_run(), ") ", problem));
  };
  if (running.settings != elastic_settings(job_) || running.nodes != job_.nodes) {
    return conflict(concat("has ", elastic_settings(job_), ", but the job has ", running.settings));
  }
  if (running.phase == ElasticJobRecord::Phase::ending) return conflict("comes too late: the job is ending");
  const auto counts = split(trim(running.worker_counts), ' ');
  if (running.has_started() && std::ssize(counts) == job_.nodes &&
      counts[job_.node_rank] != concat(job_.workers)) {
    return conflict(concat("has -n ", job_.workers, ", but the node that it replaces had -n ",
                           counts[job_.node_rank], "; --join adds workers"));
  }
  return std::nullopt;
}

// As in a fixed job, a mistake ends a job that is still waiting for its nodes, so that every host shows it.
void NodeAdmission::refuse(const Error& error) {
  table_.change_job([&](ElasticJobRecord& record) {
    if (record.has_started() || error.code() == ErrorCode::unauthenticated) return;
    record.phase = ElasticJobRecord::Phase::aborted;
    record.failure = Failure{1, error.what()};
  });
  throw Error(error);
}

}  // namespace rollcall::detail
