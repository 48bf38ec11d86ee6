#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <stop_token>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "base/system.h"
#include "cli/run/cluster_event.h"

namespace rollcall::detail {

class NodeProtocol;

/// The supervisor's link to the other nodes of its job. A job on one host is a cluster of one node. This
/// class runs a NodeProtocol on a thread of its own, so that none of its methods waits for the store.
class Cluster {
 public:
  explicit Cluster(Job job);

  /// Leaves the job. Node 0 stays a few seconds, if it must, for the others to read the last event.
  ~Cluster();

  /// Readable when there are events to take.
  int fd() const { return has_events_.fd(); }
  std::vector<ClusterEvent> take_events();

  /// Valid from `started` on.
  NodeLayout layout() const;

  /// Leads to `failed` on every node, if it is the attempt's first failure.
  void report_failure(int attempt, const Failure& failure);

  /// Leads to `ended` on every node, once all have called it.
  void report_workers_gone(int attempt);

  /// Leads to `aborted` on every node.
  void abort(const Failure& failure);

 private:
  using Task = std::function<void()>;

  void submit(Task task);
  void run();
  void follow_events();
  std::stop_token run_tasks();
  void deliver(ClusterEvent event);

  const Job job_;
  std::stop_source give_up_;  // Fails whatever the thread is waiting for.
  std::atomic<bool> has_joined_{false};
  Doorbell has_left_;
  Doorbell has_events_;

  mutable Mutex mutex_;
  std::vector<Task> tasks_ ROLLCALL_GUARDED_BY(mutex_);
  std::stop_source has_tasks_ ROLLCALL_GUARDED_BY(mutex_);  // Interrupts the thread's wait for an event.
  std::vector<ClusterEvent> events_ ROLLCALL_GUARDED_BY(mutex_);
  NodeLayout layout_ ROLLCALL_GUARDED_BY(mutex_);

  // Used only by the thread. The workers' proxy is part of `node_`, which is therefore kept after an error.
  std::unique_ptr<NodeProtocol> node_;
  bool is_leaving_ = false;

  std::thread thread_;
};

}  // namespace rollcall::detail
