#pragma once

#include <rollcall/duration.h>

#include <string>
#include <vector>

#include "net/endpoint.h"

namespace rollcall::detail {

/// What `rollcall run` has been asked to do on this host, checked.
struct Job {
  std::vector<std::string> command;
  int workers = 1;
  int nodes = 1;
  int node_rank = 0;
  int max_restarts = 0;
  bool keep_going = false;
  bool prefix_output = true;
  Duration grace{10};
  Duration join_timeout{900};
  Duration peer_timeout{30};
  std::string token;

  /// Where node 0 hosts the store.
  Endpoint master{"127.0.0.1", 0};

  /// Whether the workers keep the ROLLCALL_MASTER that they inherit, and so meet somewhere else.
  bool workers_meet_elsewhere = false;
};

/// Why a job or an attempt did not succeed.
struct Failure {
  int status = 1;  ///< What the command exits with.
  std::string text;
};

}  // namespace rollcall::detail
