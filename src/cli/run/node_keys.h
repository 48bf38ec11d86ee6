#pragma once

#include <rollcall/store.h>

#include <string>

#include "base/text.h"

// The keys through which the nodes of `rollcall run` coordinate.
namespace rollcall::detail::node_keys {

/// The keys of a fixed job are under this prefix.
inline constexpr const char* kPrefix = "rollcall.run.v1";

/// How many nodes have claimed their rank. The last one posts `started`.
inline constexpr const char* kArrived = "arrived";

/// Exists once the job is over.
inline constexpr const char* kOver = "over";

/// See TorchMaster. An elastic job has this key too.
inline constexpr const char* kTorchMaster = "torch-master";

/// A node's NodeRecord, with which it claims its rank.
inline constexpr const char* kRecords = "node/";
inline std::string record(int node) { return concat(kRecords, node); }

/// A number that the node raises and node 0 watches.
inline std::string heartbeat(int node) { return concat("beat/", node); }

/// Exists once the node no longer needs the store.
inline std::string left(int node) { return concat("left/", node); }

/// An entry of the EventLog.
inline std::string event(int index) { return concat("event/", index); }

/// Claimed by the one node that may post `failed` for the attempt.
inline std::string first_failure(int attempt) { return concat(attempt, "/failed"); }

/// Exists once the node has no worker of the attempt left.
inline std::string workers_gone(int attempt, int node) { return concat(attempt, "/gone/", node); }

/// Counts those nodes. The last one posts `ended`; if a node is lost, node 0 does.
inline std::string workers_gone_count(int attempt) { return concat(attempt, "/gone"); }

/// An elastic job has its ElasticJobRecord, and an ElasticNodeRecord for each node under record(). They
/// are under a prefix of their own, within the keys of the job's run id.
inline constexpr const char* kElasticPrefix = "rollcall.run.elastic.v1";
inline constexpr const char* kElasticJob = "job";

/// One key for each node, by rank.
template <class KeyOfNode>
Store::Keys of_all(int nodes, KeyOfNode key_of) {
  Store::Keys keys(nodes);
  for (int node = 0; node < nodes; ++node) keys[node] = key_of(node);
  return keys;
}

}  // namespace rollcall::detail::node_keys
