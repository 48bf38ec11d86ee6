#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

#include "base/system.h"
#include "net/tcp_watchdog.h"
#include "net/tls.h"

namespace rollcall::detail::net {

/// Owns a connected stream socket, which is plain until start_tls(). Every byte of the stores, the control
/// plane and the TCP lanes passes through this class.
///
/// Nothing blocks. One thread may be receiving while another is sending, and any may call shut_down().
class Connection {
 public:
  Connection(Fd socket);  // NOLINT(google-explicit-constructor): a plain socket is a connection.
  Connection(Connection&&) = default;
  Connection& operator=(Connection&&) = default;

  /// For waiting, addresses and socket options. Never read or write it.
  int fd() const { return shared_->socket.get(); }

  /// These return how many bytes they moved, which is 0 if they would block. They throw SystemError once the
  /// connection has ended, with ECONNRESET if the peer has closed it.
  ///
  /// A send must start with all the bytes that the last one left over, since TLS may have encrypted some of
  /// them already.
  std::size_t receive(void* data, std::size_t size) { return read(data, size, 0); }
  std::size_t send(const void* data, std::size_t size);
  std::size_t send(std::span<const iovec> parts);

  /// As receive(), but leaves the bytes to be read again.
  std::size_t peek(void* data, std::size_t size);

  /// For the receiving thread: whether to receive again before sleeping on the socket. With TLS, input may
  /// have left the socket and not been received yet.
  bool holds_input() const {
    return shared_->tls && (shared_->tls->holds_input() || shared_->socket_may_hold_more);
  }

  /// Whether it stays within this host, and so is never encrypted.
  bool is_unix() const;

  /// Encrypts from here on. Call negotiate() until it returns 0, before anything else.
  void start_tls(TlsSession::Role role, std::string_view token);

  /// Returns the poll() event that the TLS handshake waits for, or 0 once it is complete. Throws as
  /// TlsSession::negotiate() and receive() do.
  short negotiate();

  /// Ends both directions, which wakes whoever sleeps on the socket. Bytes that have arrived can still be
  /// read.
  void shut_down();

  /// Whether receiving has met the peer's orderly close (FIN), with no reset, error or shut_down() before it.
  bool closed_in_order() const { return shared_->ending == Ending::orderly; }

  /// Turns on keepalive and the watchdog, which the caller must then check. False if this is not TCP.
  bool set_timeouts(const TcpTimeouts& timeouts) { return shared_->watchdog.start(fd(), timeouts); }

  /// The socket stays open for as long as this pointer is held.
  std::shared_ptr<TcpWatchdog> watchdog() const { return {shared_, &shared_->watchdog}; }

 private:
  enum class Ending { none, orderly, broken };

  struct Shared {
    Fd socket;
    std::atomic<Ending> ending{Ending::none};
    TcpWatchdog watchdog;
    std::unique_ptr<TlsSession> tls;
    bool socket_may_hold_more = false;  // The receiving thread's.
    std::size_t encrypted = 0;  // The sending thread's: how many of its bytes the TLS output stands for.
  };

  std::size_t read(void* data, std::size_t size, int flags);
  std::size_t read_socket(void* data, std::size_t size, int flags);
  std::size_t read_encrypted(void* data, std::size_t size, bool peeks);
  std::size_t send_encrypted(std::span<const iovec> parts);
  bool fill_tls_input();
  bool flush_tls_output();
  std::size_t count_or_throw(ssize_t result);
  std::size_t note_send(ssize_t result);
  void note_end(Ending ending);

  std::shared_ptr<Shared> shared_;
};

}  // namespace rollcall::detail::net
