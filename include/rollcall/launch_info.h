#pragma once

#include <string>

namespace rollcall {

/// What the environment says about this process.
struct LaunchInfo {
  /// -1 if the process is to join a running elastic job, which will give it its rank.
  int rank = 0;
  int world_size = 1;

  /// One of rollcall, torchrun, env, paddle, openmpi, mpich, slurm, kubernetes and none.
  std::string launcher = "none";

  /// How many times the launcher has restarted this worker.
  int attempt = 0;
};

/// Reads the ROLLCALL_* variables and then the launcher's. It works before init_rpc() and never blocks.
/// Throws invalid_argument, naming the variable and its value.
LaunchInfo launch_info();

}  // namespace rollcall
