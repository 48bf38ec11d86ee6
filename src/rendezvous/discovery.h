#pragma once

#include <string>

#include "rendezvous/hosting.h"
#include "rendezvous/launcher.h"

// Ways to meet in which rank 0 chooses the port and the others must find out which.
namespace rollcall::detail {

/// Rank 0 takes a free port and leaves its address in a file.
Opener through_file(const Participant& self, const std::string& path);

/// Rank 0 takes `port`, or a free one if that is taken, and announces it through the MPI launcher.
Opener through_mpi(const Participant& self, MasterSource source, int port);

/// Rank 0 takes the first free one of a few ports that follow from the run id, and the others try those.
Opener through_derived_port(const Participant& self, const std::string& host);

}  // namespace rollcall::detail
