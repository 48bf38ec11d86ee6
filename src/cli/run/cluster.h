#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "cli/run/job.h"

namespace rollcall::detail {

/// Something that the whole job must act on. Every node sees the same events in the same order.
struct ClusterEvent {
  enum class Kind {
    started,  ///< All nodes have come.
    failed,   ///< A worker of the current attempt has failed.
    ended,    ///< No worker of the current attempt is left on any node.
    aborted,  ///< The job is over, and is not to be restarted.
  };
  Kind kind;
  Failure failure{};
};

/// This node's place in the job.
struct Layout {
  int first_rank = 0;
  int world_size = 0;

  /// The ROLLCALL_MASTER for this node's workers.
  std::string master_url;

  /// The store's HOST:PORT.
  std::string master_endpoint{};
};

/// Keeps the `rollcall run` of each node in step, through a store that node 0 hosts. A job on one host is a
/// cluster of one. The work is done on a thread of its own, so that no member blocks.
class Cluster {
 public:
  explicit Cluster(const Job& job);

  /// Node 0 stays a few seconds, if it must, for the others to read the last event.
  ~Cluster();

  /// Readable when there are events to take.
  int fd() const;
  std::vector<ClusterEvent> take_events();

  /// Valid from `started` on.
  Layout layout() const;

  /// Each leads to an event, here as everywhere. Only the first failure of an attempt does.
  void report_failure(int attempt, const Failure& failure);
  void report_workers_gone(int attempt);
  void abort(const Failure& failure);

 private:
  class Member;
  const std::unique_ptr<Member> member_;
  std::thread thread_;
};

}  // namespace rollcall::detail
