#pragma once

#include <string>

#include "rendezvous/seat.h"

// Reaching the store through one proxy per host.
namespace rollcall::detail {

/// Through the proxy of this name, which somebody else runs.
Meeting join_proxy(const Seat& seat, const Endpoint& master, const std::string& name, TimePoint deadline,
                   const std::stop_token& stop);

/// Through the job's proxy on this host. The first worker to come runs it, for as long as its store lives.
Meeting share_proxy(const Seat& seat, const Endpoint& master, TimePoint deadline,
                    const std::stop_token& stop);

}  // namespace rollcall::detail
