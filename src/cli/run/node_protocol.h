#pragma once

#include <optional>
#include <stop_token>

#include "base/retry.h"
#include "cli/run/event_log.h"
#include "cli/run/node_heartbeats.h"
#include "cli/run/node_join.h"
#include "store/proxy/proxy.h"

namespace rollcall::detail {

/// One node's part in keeping the nodes of a job in step: it posts and reads events, sends heartbeats, and
/// runs its workers' proxy to the store. Every method blocks on the store and throws its errors, so Cluster
/// calls them on a thread of its own.
class NodeProtocol {
 public:
  /// Joins the job. A stop request fails whatever this object is waiting for, now or later.
  NodeProtocol(const Job& job, std::stop_token stop);

  /// Waits for the next event, and sends heartbeats meanwhile. It may return nothing, and soon does so once
  /// `interruption` is requested.
  std::optional<ClusterEvent> poll(const std::stop_token& interruption);

  /// Whether poll() has returned `started`. The layout is valid from then on.
  bool has_started() const { return layout_.world_size > 0; }
  const NodeLayout& layout() const { return layout_; }

  /// See Cluster.
  void report_failure(int attempt, const Failure& failure);
  void report_workers_gone(int attempt);
  void abort(const Failure& failure);

  /// Marks the job as over. Node 0 then waits until every other node has left.
  void leave();

 private:
  bool accept(const ClusterEvent& event);
  void start(std::string_view worker_counts);
  std::string start_proxy();
  void report_missing_nodes();
  void report_lost_nodes();

  const Job& job_;
  const std::stop_token stop_;
  const TimePoint join_deadline_ = deadline_after(job_.join_timeout);
  TorchMaster torch_master_;
  const NodeConnection connection_ = join_nodes(job_, torch_master_, join_deadline_, stop_);
  Store& store_ = *connection_.store;
  EventLog events_{store_};
  NodeHeartbeats heartbeats_{store_, job_};
  TimePoint next_heartbeat_ = job_.nodes == 1 ? kNever : deadline_after(heartbeats_.interval());
  Retry wait_for_nodes_{"the other nodes", join_deadline_, {}};
  std::optional<StoreProxy> proxy_;
  NodeLayout layout_;
  int attempt_ = 0;
};

}  // namespace rollcall::detail
