#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "net/connection.h"
#include "net/handshake.h"
#include "net/loop.h"
#include "net/socket.h"

namespace rollcall::detail {

/// A socket on a Loop, for that loop's thread only. It must outlive the promises that it returns, of which
/// one may be reading and one writing. Failures are Errors, carried as by to_kj().
class AsyncSocket {
 public:
  AsyncSocket(Loop& loop, net::Connection connection);

  static kj::Promise<kj::Own<AsyncSocket>> connect(Loop& loop, const Address& address);

  int fd() const { return connection_.fd(); }
  net::Connection& connection() { return connection_; }
  const net::Connection& connection() const { return connection_; }

  /// Breaks a TCP connection once its other host has been unreachable for about this long, and lets it go on
  /// promptly after a shorter outage. The loop sees to that, even after release(). `forever` changes nothing.
  void break_when_unreachable(Duration timeout);

  /// The same, with a keepalive interval of the caller's choice. Call only one of the two, once.
  void set_timeouts(const TcpTimeouts& timeouts);

  /// Takes the socket off the loop.
  net::Connection release();

  /// Edge-triggered: wait only after an attempt has said that it would block.
  kj::Promise<void> when_readable();
  kj::Promise<void> when_writable() { return observer_->whenBecomesWritable(); }

  /// Whether the loop has been told that the peer has closed. If the close arrives together with the last
  /// bytes, when_readable() fires only once for both.
  bool has_seen_end() { return observer_->atEndHint().orDefault(false); }

  /// Reads at least one byte.
  kj::Promise<std::size_t> read_some(std::span<std::byte> space);
  kj::Promise<void> write(std::string bytes);

  /// The first byte to arrive, which is left to be read.
  kj::Promise<char> peek();

  /// A client's first step: goes through TLS if the credentials ask for it, and then through the handshake.
  kj::Promise<void> greet(const Credentials& credentials, const Greeting& greeting);

  /// A client's TLS handshake alone. It does nothing without `tls`, or on a Unix socket.
  kj::Promise<void> start_tls(const Credentials& credentials);

  /// A server's first step: goes through TLS if the credentials ask for it, and then peeks. It turns away a
  /// client that does not agree on TLS. The credentials must outlive the promise.
  kj::Promise<char> await_client(const Credentials& credentials);

  /// Drives a handshake, which must outlive the promise, to its end. Fails with the handshake's failure.
  kj::Promise<void> shake_hands(Handshake& handshake);

 private:
  kj::Promise<void> negotiate();
  kj::Exception refuse(char first_byte);
  kj::Promise<void> write_from(std::string bytes, std::size_t offset);

  Loop& loop_;
  net::Connection connection_;
  kj::Own<kj::UnixEventPort::FdObserver> observer_;
};

/// Hands each new connection to `accepted` until the promise is dropped. When descriptors run out it says so
/// once, and tries again a few times a second. While `has_room` says no, connections wait.
kj::Promise<void> accept_forever(Loop& loop, Fd listener, std::function<void(kj::Own<AsyncSocket>)> accepted,
                                 std::function<bool()> has_room = {});

}  // namespace rollcall::detail
