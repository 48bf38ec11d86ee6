#pragma once

#include <rollcall/duration.h>

#include <optional>
#include <string>
#include <vector>

#include "net/credentials.h"
#include "net/endpoint.h"
#include "rendezvous/timings.h"
#include "rendezvous/url.h"

namespace rollcall::detail {

/// The arguments and variables of `rollcall run` on this host, parsed and checked.
struct Job {
  struct Program {
    int workers = 1;
    std::vector<std::string> command;
  };

  const std::vector<std::string>& command_of(int local_rank) const {
    auto program = programs.begin();
    for (; local_rank >= program->workers; ++program) local_rank -= program->workers;
    return program->command;
  }

  std::vector<Program> programs;
  int workers = 1;  ///< Of all the programs together.
  int nodes = 1;
  int node_rank = 0;
  int max_restarts = 0;
  bool keep_going = false;
  bool prefix_output = true;
  std::string log_folder;  ///< Empty for none, as the next may be.
  std::string trace_folder;
  Duration grace{10};
  Duration join_timeout = kDefaultJoinTimeout;
  Duration peer_timeout{30};
  Credentials credentials;

  /// Where node 0 hosts the store.
  Endpoint master{"127.0.0.1", 0};

  /// Whether the workers keep the ROLLCALL_MASTER that they inherit, instead of using this command's store.
  bool workers_meet_elsewhere = false;

  /// Whether a worker of another `rollcall run` has started this one.
  bool is_nested = false;

  // The rest is for --elastic and --join.

  bool is_elastic = false;
  bool adds_workers = false;  ///< --join.
  bool token_is_random = false;
  std::string run_id;
  std::string join_timeout_in_url;  ///< As typed, or empty.

  /// Whether node 0 is not to host the store at `master`, and whether that was named by parallel://.
  bool store_runs_elsewhere = false;
  bool wants_proxy = false;

  /// Replaces `master` for a store that is not named by HOST:PORT alone, such as etcd.
  std::optional<Url> other_store;
};

/// This node's place in the job, which is known once all nodes have joined.
struct NodeLayout {
  int first_rank = 0;
  int world_size = 0;

  /// The ROLLCALL_MASTER for this node's workers.
  std::string master_url;

  /// The store's HOST:PORT.
  std::string master_endpoint{};

  /// See TorchMaster.
  Endpoint torch_master{};
};

/// Why a job or an attempt did not succeed.
struct Failure {
  int status = 1;  ///< What the command exits with.
  std::string text;

  bool operator==(const Failure&) const = default;
};

}  // namespace rollcall::detail
