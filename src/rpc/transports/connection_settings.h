#pragma once

#include <string>

#include "net/handshake.h"
#include "rpc/transports/byte_stream.h"

namespace rollcall::detail {

enum class TransportChoice { automatic, shm, tcp, capnp };

/// How a worker makes and accepts connections.
struct ConnectionSettings {
  Credentials credentials;
  Duration peer_timeout{};
  TransportChoice transport = TransportChoice::automatic;
  SingleCopy single_copy = SingleCopy::when_faster;
  HandshakeLimits handshake{};

  /// When a connection that gets nothing through is broken. That comes after the workers' own verdict, so
  /// that the calls on it fail as worker_lost.
  Duration unreachable_timeout() const {
    return has_limit(peer_timeout) ? peer_timeout + Duration(5) : forever;
  }
};

}  // namespace rollcall::detail
