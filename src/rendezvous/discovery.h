#pragma once

#include <string>

#include "rendezvous/hosting.h"
#include "rendezvous/launcher.h"

// Rendezvous without a fixed port: rank 0 chooses the store's port, and the others must discover it.
namespace rollcall::detail {

/// Rank 0 takes a free port and leaves its address in a file.
Opener through_file(const Participant& self, const std::string& path);

/// Rank 0 takes `port`, or a free one if that is taken, and announces it through the MPI launcher.
Opener through_mpi(const Participant& self, MasterSource source, int port);

/// All ranks compute the same few ports on the step's first host. Rank 0 takes the first that is free, and
/// the others try each. If rank 0 is on another host, a task on the first one passes its address on.
Opener through_slurm(const Participant& self, SlurmStep step);

}  // namespace rollcall::detail
