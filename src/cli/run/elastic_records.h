#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/run/job.h"

// What the nodes of an elastic `rollcall run` keep in the store: one record of the job, and one for each node
// rank. A later job overwrites them, so the keys never grow in number. Both are text, a field to a line.
// Decoding throws invalid_argument.
namespace rollcall::detail {

/// Any node may change it, by a swap.
struct ElasticJobRecord {
  enum class Phase {
    running,
    ending,    ///< The workers are draining.
    finished,  ///< Every node is done or absent.
    aborted,   ///< Every node is to stop its workers.
  };

  /// Random. It tells this job from the others that the store has had.
  std::string id{};
  int nodes = 1;
  std::string settings{};  ///< The options that all nodes must agree on.
  int token_tag = 0;       ///< As in Member, since not every store checks tokens.

  /// A node's nonce. A node writes it here after it has written its own record, so that nobody who has missed
  /// that record can still start or finish the job.
  std::string last_to_enter{};

  /// How many workers each node has. Empty until all nodes have come.
  std::string worker_counts{};
  Phase phase = Phase::running;
  std::optional<Failure> failure{};

  bool has_started() const { return !worker_counts.empty(); }
  bool is_over() const { return phase >= Phase::finished; }

  std::string encode() const;
  static ElasticJobRecord decode(std::string_view text);
};

/// The `run` that holds a node rank. Its owner rewrites it at every heartbeat, by a swap.
struct ElasticNodeRecord {
  enum class Presence {
    present,
    stopping,  ///< It is about to be gone, so a successor waits for it.
    gone,      ///< It has exited.
    lost,      ///< Another node has found it silent.
  };

  std::string job_id{};
  std::string nonce{};  ///< Random. It tells the holders of one node rank apart.
  std::string owner{};  ///< Its host and pid.
  int workers = 0;
  Duration peer_timeout{};  ///< How long it may be silent. Nodes need not agree on that.
  int heartbeat = 0;
  Presence presence = Presence::gone;

  // As in NodeState.
  bool has_retired = false;
  bool is_done = false;
  std::optional<Failure> failure{};

  bool is_absent() const { return presence >= Presence::gone; }

  std::string encode() const;
  static ElasticNodeRecord decode(std::string_view text);
};

}  // namespace rollcall::detail
