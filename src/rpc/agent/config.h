#pragma once

#include <rollcall/options.h>

#include <optional>
#include <string>

#include "net/endpoint.h"
#include "rendezvous/plan.h"
#include "rpc/calls/link.h"
#include "rpc/exec/pool.h"
#include "rpc/transports/connection_settings.h"

namespace rollcall::detail {

/// The options, with the variables and defaults filled in and everything checked.
struct Config {
  /// Throws invalid_argument, naming the setting and its value.
  explicit Config(const Options& options);

  Duration peer_timeout;
  Duration rejoin_timeout;
  RendezvousPlan plan;
  bool store_was_given;
  std::string name;  ///< Empty for a latecomer that has neither a name nor a rank.
  std::optional<EndpointRange> worker_endpoint;
  std::optional<Endpoint> advertised_endpoint;
  ConnectionSettings connections;
  PoolLimits threads;
  CallLimits calls;
};

}  // namespace rollcall::detail
