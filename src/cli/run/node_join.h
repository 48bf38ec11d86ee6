#pragma once

#include <rollcall/store.h>

#include <memory>
#include <stop_token>
#include <string_view>
#include <vector>

#include "cli/run/job.h"
#include "cli/run/worker_launch.h"
#include "rendezvous/participant.h"

// How a node of `rollcall run` enters its job.
namespace rollcall::detail {

/// A node's connection to the store that node 0 hosts.
struct NodeConnection {
  /// Sees only the keys of node_keys.h. It is a RediallingStore, so each request must be safe to repeat.
  std::shared_ptr<Store> store;

  /// Where the store is, with the real port if port 0 was asked for.
  Endpoint master;
  bool hosts_store = false;

  /// Whether it does so without knowing which of its addresses the others reach. Its workers then offer them
  /// all.
  bool offers_every_address = false;
};

/// This node, as rendezvous sees it.
Participant node_participant(const Job& job);

/// "host a, pid 4711", with the pid that the user sees.
std::string describe_this_run();

/// Hosts the store or connects to it, and claims this node's rank. The last node to do so posts `started`.
/// Throws `join_conflict` if the rank is taken or the settings differ from node 0's.
NodeConnection join_nodes(const Job& job, TorchMaster& torch_master, TimePoint deadline,
                          const std::stop_token& stop);

/// The nodes that have not claimed their rank.
std::vector<int> missing_nodes(Store& store, int nodes);

/// The first rank and the world size, from the text of the `started` event. Throws invalid_argument.
NodeLayout read_layout(std::string_view worker_counts, int node_rank);

}  // namespace rollcall::detail
