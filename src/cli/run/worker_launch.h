#pragma once

#include <rollcall/store.h>
#include <sys/types.h>

#include <map>
#include <string>

#include "cli/run/job.h"
#include "cli/run/output_relay.h"

// Starting a worker: what is the same in fixed and elastic jobs.
namespace rollcall::detail {

using Variables = std::map<std::string, std::string>;

/// Starts one of this node's workers, with these variables on top of those that every worker gets. Throws
/// SystemError.
pid_t launch_worker(const Job& job, const NodeLayout& layout, int local_rank, Variables variables,
                    OutputRelay& output);

/// Says which settings launch_worker() chooses for the user. Call it once.
void announce_defaults(const Job& job, OutputRelay& output);

/// MASTER_ADDR and MASTER_PORT, at which a worker's torch.distributed.init_process_group() meets the others.
/// Rank 0 hosts PyTorch's store there, so node 0 keeps a port free for it.
class TorchMaster {
 public:
  /// On node 0: reserves the port for as long as this object lives, and tells the other nodes.
  void publish(Store& nodes, const std::string& own_host);

  /// Once all nodes have joined. The port is 0 if node 0 has published none.
  static Endpoint read(Store& nodes);

 private:
  Fd reservation_;
};

}  // namespace rollcall::detail
