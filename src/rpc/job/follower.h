#pragma once

#include "rpc/job/join.h"

// Joining a generation that another process has announced.
namespace rollcall::detail {

/// join_job() for every rank but 0.
Joined follow_master(const JoinRequest& request);

/// For a rank 0 that finds another's announcement. Throws if the rival is alive and has not given up.
void challenge_rival(const JoinRequest& request, const Member& rival);

}  // namespace rollcall::detail
