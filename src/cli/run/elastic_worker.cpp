#include "cli/run/elastic_worker.h"

#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "base/text.h"
#include "cli/common/timings.h"
#include "cli/run/processes.h"

namespace rollcall::detail {

ElasticWorker::ElasticWorker(const Job& job, const NodeLayout& layout, int local_rank, std::string title,
                             Variables variables, OutputRelay& output, Stopper& stopper)
    : job_(job), stopper_(stopper), title_(std::move(title)) {
  variables["ROLLCALL_REPORT_SOCKET"] = reports_.name();
  pid_ = launch_worker(job, layout, local_rank, std::move(variables), output);
}

int ElasticWorker::update(const View* view) {
  int joins = 0;
  while (const std::optional<std::string> report = reports_.receive()) {
    std::istringstream words(*report);
    std::string kind;
    unsigned stage = 0;
    std::uint64_t nonce = 0;
    if (!(words >> kind >> stage >> nonce) || kind != "stage") continue;
    if (stage > static_cast<unsigned>(WorkerStage::left)) continue;
    take_report(static_cast<WorkerStage>(stage), nonce);
    if (static_cast<WorkerStage>(stage) == WorkerStage::joined) ++joins;
  }
  for (Agent& agent : agents_) compare(agent, view);
  lost_at_ = find_lost() != nullptr ? std::min(lost_at_, Clock::now()) : kNever;
  return joins;
}

void ElasticWorker::take_report(WorkerStage stage, std::uint64_t nonce) {
  auto agent = std::ranges::find(agents_, nonce, &Agent::nonce);
  if (agent == agents_.end()) {
    std::erase_if(agents_, [](const Agent& old) { return old.stage == WorkerStage::left || old.loss; });
    agent = agents_.insert(agents_.end(), {nonce, stage});
  }
  agent->stage = std::max(agent->stage, stage);
  if (stage == WorkerStage::joined) has_joined_ = true;
  if (stage == WorkerStage::draining) agent->has_seen_draining = true;
}

// Beside an agent that the log lists, one that it does not is taken to be in some other job.
bool ElasticWorker::counts(const Agent& agent) const {
  return agent.rank >= 0 || std::ranges::none_of(agents_, [](const Agent& other) { return other.rank >= 0; });
}

bool ElasticWorker::has_seen_draining() const {
  return std::ranges::any_of(agents_,
                             [this](const Agent& agent) { return agent.has_seen_draining && counts(agent); });
}

void ElasticWorker::compare(Agent& agent, const View* view) {
  const auto is_listed_at = [&](int rank) {
    return view != nullptr && view->roster->has_rank(rank) && view->roster->nonce(rank) == agent.nonce;
  };
  for (int rank = 0; agent.rank < 0 && view != nullptr && rank < view->roster->size(); ++rank) {
    if (is_listed_at(rank)) agent.rank = rank;
  }
  if (agent.rank < 0) return;
  if (!is_listed_at(agent.rank)) {
    // Its loss may never have been seen: another process has its rank already, or the job's keys are gone.
    const bool thinks_it_is_in = agent.stage == WorkerStage::joined || agent.stage == WorkerStage::draining;
    if (thinks_it_is_in && !agent.loss) {
      agent.loss = "the job has gone on without it";
      agent.may_be_finishing = true;
    }
    if (agent.stage == WorkerStage::left && agent.has_seen_draining) agent.loss.reset();
    return;
  }
  const bool is_running = view->phase == View::Phase::running;
  if (!is_running) agent.has_seen_draining = true;
  agent.may_be_finishing = false;
  const Loss* const loss = view->find_loss(agent.rank);
  const bool went_in_order =
      (loss != nullptr && loss->has_left) || (agent.stage == WorkerStage::left && !is_running);
  agent.loss = loss != nullptr && !went_in_order ? std::optional(loss->reason) : std::nullopt;
}

// Null while any of its agents is in good standing.
const ElasticWorker::Agent* ElasticWorker::find_lost() const {
  const Agent* lost = nullptr;
  for (const Agent& agent : agents_) {
    if (!counts(agent)) continue;
    if (!agent.loss && agent.stage != WorkerStage::left) return nullptr;
    if (agent.loss) lost = &agent;
  }
  return lost;
}

bool ElasticWorker::is_at(WorkerStage stage) const {
  return std::ranges::find(agents_, stage, &Agent::stage) != agents_.end();
}

void ElasticWorker::stop(int number) {
  was_stopped_ = true;
  stopper_.stop(pid_, name(), number);
}

Duration ElasticWorker::patience_with(const Agent& lost) const {
  // It has left the job by itself, so it is known to be running.
  if (lost.stage == WorkerStage::left) return job_.grace;
  // The leader marks the job as ended and then waits for the others to go, for as long as one may be silent.
  if (lost.may_be_finishing && lost.stage == WorkerStage::draining) {
    return has_limit(job_.peer_timeout) ? 2 * job_.peer_timeout + job_.grace : forever;
  }
  // It may be on its way out, and how it ends says more than SIGKILL would.
  return has_limit(job_.peer_timeout) ? std::min(kLostWorkerExitTimeout, job_.peer_timeout)
                                      : kLostWorkerExitTimeout;
}

TimePoint ElasticWorker::advance() {
  // One that has been asked to stop keeps its whole grace, even if the job is falling apart around it.
  const Agent* const lost = was_stopped_ || was_killed_as_lost_ ? nullptr : find_lost();
  if (lost == nullptr) return kNever;
  const TimePoint give_up_at = deadline_after(patience_with(*lost), lost_at_);
  if (Clock::now() < give_up_at) return give_up_at;
  was_killed_as_lost_ = true;
  stopper_.kill(pid_, name(), concat("which the job has lost: ", lost->loss.value_or("")));
  return kNever;
}

std::string ElasticWorker::name() const {
  const bool has_new_rank = job_.adds_workers && !agents_.empty() && agents_.back().rank >= 0;
  return concat(title_, " (", has_new_rank ? concat("rank ", agents_.back().rank, ", ") : "",
                job_.nodes > 1 ? concat("host ", host_name(), ", ") : "", "pid ", pid_, ')');
}

Failure ElasticWorker::describe_failure(int wait_status) const {
  return {shell_status(wait_status), concat(name(), was_killed_as_lost_ ? " was lost to the job, and " : " ",
                                            describe_exit(wait_status))};
}

}  // namespace rollcall::detail
