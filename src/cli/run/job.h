#pragma once

#include <rollcall/duration.h>

#include <string>
#include <vector>

#include "net/endpoint.h"
#include "rendezvous/timings.h"

namespace rollcall::detail {

/// The arguments and variables of `rollcall run` on this host, parsed and checked.
struct Job {
  std::vector<std::string> command;
  int workers = 1;
  int nodes = 1;
  int node_rank = 0;
  int max_restarts = 0;
  bool keep_going = false;
  bool prefix_output = true;
  Duration grace{10};
  Duration join_timeout = kDefaultJoinTimeout;
  Duration peer_timeout{30};
  std::string token;

  /// Where node 0 hosts the store.
  Endpoint master{"127.0.0.1", 0};

  /// Whether the workers keep the ROLLCALL_MASTER that they inherit, instead of using this command's store.
  bool workers_meet_elsewhere = false;
};

/// This node's place in the job, which is known once all nodes have joined.
struct NodeLayout {
  int first_rank = 0;
  int world_size = 0;

  /// The ROLLCALL_MASTER for this node's workers.
  std::string master_url;

  /// The store's HOST:PORT.
  std::string master_endpoint{};
};

/// Why a job or an attempt did not succeed.
struct Failure {
  int status = 1;  ///< What the command exits with.
  std::string text;
};

}  // namespace rollcall::detail
