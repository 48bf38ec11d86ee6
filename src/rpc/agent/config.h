#pragma once

#include <rollcall/options.h>

#include <optional>
#include <string>

#include "net/endpoint.h"
#include "net/handshake.h"
#include "rendezvous/plan.h"
#include "rpc/calls/link.h"
#include "rpc/exec/pool.h"
#include "rpc/transports/stream.h"

namespace rollcall::detail {

enum class TransportChoice { automatic, shm, tcp, capnp };

/// The options, with the variables and defaults filled in and everything checked.
struct Config {
  /// Throws invalid_argument, naming the setting and its value.
  explicit Config(const Options& options);

  /// When the kernel should break a connection that gets nothing through: after the workers' own verdict.
  Duration unreachable_timeout() const {
    return peer_timeout > forever ? peer_timeout + Duration(5) : forever;
  }

  Duration peer_timeout;
  RendezvousPlan plan;
  bool store_was_given;
  std::string name;
  std::optional<Endpoint> worker_endpoint;
  std::optional<Endpoint> advertised_endpoint;
  TransportChoice transport;
  SingleCopy single_copy = SingleCopy::when_faster;
  PoolLimits threads;
  CallLimits calls;
  HandshakeLimits handshake = HandshakeLimits::from_environment();
};

}  // namespace rollcall::detail
