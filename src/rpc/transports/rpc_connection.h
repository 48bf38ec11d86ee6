#pragma once

#include <capnp/rpc-twoparty.h>

#include <functional>
#include <optional>

#include "net/async_socket.h"
#include "rpc/transports/byte_stream.h"
#include "schema/worker.capnp.h"

namespace rollcall::detail {

/// Cap'n Proto RPC over one socket, for the loop's thread only. It reads through a buffer that grows with
/// what has arrived, and checks each message's framing before Cap'n Proto sees it.
class RpcConnection {
 public:
  /// Limits the bytes that a peer may send, in all, until it has proved that it has the token.
  struct PreAuthLimit {
    std::size_t bytes;
    std::function<bool()> is_lifted;  ///< Asked before each message.
  };

  /// The client's end.
  explicit RpcConnection(kj::Own<AsyncSocket> socket);

  /// The server's end.
  RpcConnection(kj::Own<AsyncSocket> socket, wire::Worker::Client server,
                std::optional<PreAuthLimit> pre_auth_limit = {});
  ~RpcConnection();

  /// On the client's end, the worker at the other.
  wire::Worker::Client& worker() { return worker_; }

  /// Resolves once the connection has ended. It may be asked for many times.
  kj::Promise<void> when_closed() { return closed_.addBranch(); }

  /// Whether it ended by the peer's orderly close (FIN), with no reset or error before that. A process that
  /// exits closes in order, while a firewall resets.
  bool closed_in_order() const;

  bool has_received_message() const;

  /// The bytes of the messages that wait to be written.
  std::size_t unsent_bytes() { return network_.getCurrentQueueSize(); }

 private:
  class Messages;

  kj::Own<Messages> messages_;
  capnp::TwoPartyVatNetwork network_;
  capnp::RpcSystem<capnp::rpc::twoparty::VatId> system_;
  kj::ForkedPromise<void> closed_;
  wire::Worker::Client worker_{nullptr};
};

inline ByteSpan bytes_of(capnp::Data::Reader data) {
  return std::as_bytes(std::span(data.begin(), data.size()));
}

inline std::byte* start_of(capnp::Data::Builder data) { return reinterpret_cast<std::byte*>(data.begin()); }

}  // namespace rollcall::detail
