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

/// All ranks compute the same few ports from the run id. Rank 0 takes the first that is free, and the others
/// try each.
Opener through_derived_port(const Participant& self, const std::string& host);

}  // namespace rollcall::detail
