#include "cli/run/added_node.h"

#include "base/retry.h"
#include "cli/common/timings.h"
#include "cli/run/node_heartbeats.h"

namespace rollcall::detail {

TimePoint AddedNode::step(const NodeState& state, JobNews& news) {
  if (news.abort) return kNever;
  if (!news.placement) {
    news.placement = find_job();
    news.is_over = true;
    return deadline_after(heartbeat_interval(job_));
  }
  try {
    store_.open(deadline_after(kNodeRedialTimeout));
    follow_job(state, news);
    store_.note_success();
  } catch (const Error& error) {
    if (!is_outage(error)) throw;
    if (store_.depends_on_node_zero()) {
      throw Error(error.code(), concat("the job has ended, and its store with it: ", error.what()));
    }
    // Only the workers can tell whether a store in rank 0 is gone for good.
    if (rank_zero_hosts_store_) {
      store_.close();
      news.is_deserted = is_deserted_.confirm(watch_.has_no_member());
    } else {
      store_.note_outage(error);
    }
  }
  return deadline_after(heartbeat_interval(job_));
}

// It waits a little, since a script may start the job and this command at the same moment.
Placement AddedNode::find_job() {
  const std::string where = job_.other_store ? job_.other_store->source.value : job_.master.to_string();
  const TimePoint deadline = deadline_after(job_.join_timeout);
  for (Retry retry("a job to join", deadline, stop_);;) {
    std::string problem;
    try {
      store_.open(deadline);
      refresh(true);
      if (has_job()) break;
      const std::optional<JobStore::Host> host = store_.find_host();
      problem = host && !host->is_elastic
                    ? concat("its store belongs to a run without --elastic (", host->owner, ')')
                    : "its store holds none that is running. A job with a run id needs ?run_id=ID";
    } catch (const Error& error) {
      if (error.code() == ErrorCode::unauthenticated) {
        throw Error(error.code(), concat("cannot join the job at ", where, ": ", error.what()));
      }
      if (!is_outage(error)) throw;
      store_.close();
      problem = error.what();
    }
    retry.back_off(problem);
    if (Clock::now() >= deadline || stop_.stop_requested()) {
      throw Error(ErrorCode::unavailable, concat("there is no job to join at ", where, ": ", problem));
    }
  }
  check_job();
  store_.settle();
  rank_zero_hosts_store_ = watch_.view() && !watch_.view()->can_elect && !has_living_nodes();
  Placement placement = store_.place_workers(rank_zero_hosts_store_);
  placement.is_late = true;
  return placement;
}

void AddedNode::check_job() const {
  const Member* const founder = has_living_nodes() ? nullptr : &watch_.job()->announcement;
  if (founder != nullptr && !founder->is_elastic) {
    throw Error(
        ErrorCode::join_conflict,
        "cannot join the job: it is not elastic. Start it with --elastic, or with ROLLCALL_ELASTIC=1");
  }
  const int tag =
      founder != nullptr ? founder->token_tag : table_.job().value_or(ElasticJobRecord()).token_tag;
  if (tag != store_.token_tag()) {
    throw Error(ErrorCode::unauthenticated,
                "cannot join the job: it has another token or TLS setting. Set ROLLCALL_TOKEN and "
                "ROLLCALL_TLS to the job's");
  }
  if (is_ending()) throw Error(ErrorCode::join_conflict, "cannot join the job: it is ending");
}

void AddedNode::follow_job(const NodeState& state, JobNews& news) {
  refresh(state.is_only_waiting);
  news.view = watch_.view();
  news.is_ending = is_ending();
  news.is_deserted = is_deserted_.confirm(state.is_only_waiting && !has_job());
  const std::optional<ElasticJobRecord>& record = table_.job();
  if (record && record->id == job_id_ && record->phase == ElasticJobRecord::Phase::aborted) {
    news.abort = Failure{1, concat("the job was stopped: ", record->failure.value_or(Failure()).text)};
  }
}

void AddedNode::refresh(bool reads_nodes) {
  table_.read_job();
  if (reads_nodes) table_.read_nodes();
  if (has_living_nodes()) job_id_ = table_.job().value_or(ElasticJobRecord()).id;
  watch_.refresh();
}

// While they live, they start the job's founders again if need be.
bool AddedNode::has_living_nodes() const {
  return table_.job() && !table_.job()->is_over() && table_.is_anybody_present();
}

bool AddedNode::has_job() const {
  return has_living_nodes() || watch_.is_being_founded() || !watch_.has_no_member();
}

// The nodes know better, since the log may still be that of an earlier job.
bool AddedNode::is_ending() const {
  if (has_living_nodes())
    return table_.job().value_or(ElasticJobRecord()).phase == ElasticJobRecord::Phase::ending;
  return watch_.view() && watch_.view()->phase != View::Phase::running;
}

}  // namespace rollcall::detail
