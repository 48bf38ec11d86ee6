#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include "cli/run/job_watch.h"
#include "cli/run/node_table.h"

namespace rollcall::detail {

/// The part of `rollcall run --join` in the store: it makes sure that an elastic job is there, and follows
/// it. It has no record of its own, so nothing that happens to it or to its workers can end the job. Any
/// launcher may have started that job.
class AddedNode final : public ElasticProtocol {
 public:
  AddedNode(const Job& job, OutputRelay& output, const std::stop_token& stop)
      : job_(job), stop_(stop), store_(job, output, stop) {}

  TimePoint step(const NodeState& state, JobNews& news) override;
  void leave(const NodeState& /*state*/) override {}

 private:
  Placement find_job();
  void check_job() const;
  void follow_job(const NodeState& state, JobNews& news);
  void refresh(bool reads_nodes);
  bool has_living_nodes() const;
  bool has_job() const;
  bool is_ending() const;

  const Job& job_;
  const std::stop_token stop_;
  JobStore store_;
  NodeTable table_{store_};
  JobWatch watch_{store_};
  Confirmation is_deserted_;
  std::string job_id_;  // That of the `run --elastic` that was last seen alive.
  bool rank_zero_hosts_store_ = false;
};

}  // namespace rollcall::detail
