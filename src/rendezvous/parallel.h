#pragma once

#include <string>

#include "rendezvous/hosting.h"

// Reaching the store through one proxy per host.
namespace rollcall::detail {

/// Through the proxy of this name, which somebody else runs.
OpenedStore join_proxy(const Participant& self, const Endpoint& master, const std::string& name,
                       TimePoint deadline, const std::stop_token& stop);

/// Through the job's proxy on this host. The first worker to come runs it, for as long as its store lives.
OpenedStore share_proxy(const Participant& self, const Endpoint& master, TimePoint deadline,
                        const std::stop_token& stop);

}  // namespace rollcall::detail
