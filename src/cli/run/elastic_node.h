#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "base/retry.h"
#include "cli/run/job_watch.h"
#include "cli/run/node_admission.h"
#include "cli/run/node_heartbeats.h"
#include "cli/run/worker_launch.h"

namespace rollcall::detail {

/// The part of `rollcall run --elastic` in the store: it takes a node rank, waits for the other nodes, keeps
/// its record up to date, and agrees with them on how the job has ended.
class ElasticNode final : public ElasticProtocol {
 public:
  ElasticNode(const Job& job, OutputRelay& output, const std::stop_token& stop);

  TimePoint step(const NodeState& state, JobNews& news) override;
  void leave(const NodeState& state) override;

 private:
  void await_start(JobNews& news);
  std::string start_job_if_all_have_come();
  bool announce_start(JobNews& news);
  bool has_found_own_store();
  void check_wait(const std::string& obstacle);
  void follow_job(const NodeState& state, JobNews& news);
  void require_own_job() const;
  void send_heartbeat(const NodeState& state, ElasticNodeRecord::Presence presence);
  void tell_job(const NodeState& state);
  void read_nodes(bool is_urgent);
  void finish_if_all_are_done();
  bool has_retired_founder() const;
  bool is_store_still_needed();
  bool is_in_job() const { return table_.job() && table_.job()->id == own_.job_id; }
  TimePoint next_look(TimePoint waiting_since) const;

  const Job& job_;
  OutputRelay& output_;
  const std::stop_token stop_;
  const Duration interval_ = heartbeat_interval(job_);
  const TimePoint came_at_ = Clock::now();
  const TimePoint join_deadline_ = deadline_after(job_.join_timeout);
  Retry wait_for_nodes_{"the other nodes", join_deadline_, {}};

  JobStore store_{job_, output_, stop_};
  NodeTable table_{store_};
  NodeAdmission admission_{job_, store_, table_};
  JobWatch watch_{store_};
  Confirmation is_deserted_;

  ElasticNodeRecord own_;
  TorchMaster torch_master_;
  bool has_entered_ = false;
  bool has_said_draining_ = false;
  bool has_said_why_it_stays_ = false;
  TimePoint waiting_since_ = kNever;  // For the other nodes to be done, or for a worker to be let in.
  TimePoint next_read_of_nodes_{};
  std::vector<bool> was_absent_ = std::vector<bool>(job_.nodes);  // As the user was last told.
};

}  // namespace rollcall::detail
