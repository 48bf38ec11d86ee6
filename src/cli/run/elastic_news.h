#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/clock.h"
#include "cli/run/job.h"
#include "membership/view.h"

// What the two threads of an elastic `rollcall run` tell each other. One supervises the workers and the other
// talks to the store. Each hands over its whole state, so only the latest counts.
namespace rollcall::detail {

/// From the supervisor: how this node's workers are doing.
struct NodeState {
  /// How many times a worker has joined the job. Each time, the job's log is worth another look.
  int joins = 0;

  /// A worker has seen draining begin.
  bool is_draining = false;

  /// A worker that came late is waiting to be let in, and none of this node's is in the job.
  bool is_only_waiting = false;

  /// A worker has ended and will not be started again.
  bool has_retired = false;

  /// That is true of all workers.
  bool is_done = false;

  /// A signal is stopping this node. The job goes on without it.
  bool is_stopping = false;

  /// The failure is to stop every node.
  bool aborts_job = false;

  /// The first failure that was not made good.
  std::optional<Failure> failure{};

  bool operator==(const NodeState&) const = default;
};

/// Where this node's workers belong.
struct Placement {
  NodeLayout layout;

  /// What `rollcall status --master` needs.
  std::string status_master;
  Credentials credentials;

  /// Whether the job had started before this node came.
  bool is_late = false;
};

/// To the supervisor: how the job is doing.
struct JobNews {
  /// The workers may start once this is known.
  std::optional<Placement> placement{};

  /// The log of the workers' own job. Null if there is none at the moment.
  std::shared_ptr<const View> view{};

  /// Draining has begun, so no worker can join any more.
  bool is_ending = false;

  /// Nobody is left to let a waiting worker in, and the founders will never all be there again.
  bool is_deserted = false;

  /// Why the workers must be stopped.
  std::optional<Failure> abort{};

  /// The store has lost the job's keys. The workers may go on, but no replacement could find them.
  bool has_lost_keys = false;

  /// This node need not stay for the others any longer.
  bool is_over = false;

  /// The failure that all nodes end with.
  std::optional<Failure> verdict{};

  /// Whether ElasticProtocol::leave() could reach the store.
  bool is_connected = false;
};

/// A node's dealings with the store. Every method may block on it.
class ElasticProtocol {
 public:
  virtual ~ElasticProtocol() = default;

  /// Publishes the state and updates the news. Returns when to call it again if the state stays as it is. An
  /// Error that it throws stops this node.
  virtual TimePoint step(const NodeState& state, JobNews& news) = 0;

  /// The last call, also after an Error.
  virtual void leave(const NodeState& state) = 0;
};

}  // namespace rollcall::detail
