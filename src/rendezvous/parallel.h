#pragma once

#include <string>

#include "rendezvous/hosting.h"

// Reaching the store through one proxy per host. A worker of an elastic job dials the master itself if the
// proxy does not work.
namespace rollcall::detail {

/// Connects through the proxy of this name, which another process runs.
OpenedStore join_proxy(const Participant& self, const Endpoint& master, const std::string& name,
                       TimePoint deadline, const std::stop_token& stop);

/// Connects through the job's proxy on this host. The first worker to arrive runs that proxy, until it drops
/// the store that this returns.
OpenedStore share_proxy(const Participant& self, const Endpoint& master, TimePoint deadline,
                        const std::stop_token& stop);

}  // namespace rollcall::detail
