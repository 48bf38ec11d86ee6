#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

#include "base/system.h"
#include "net/tcp_watchdog.h"

namespace rollcall::detail::net {

/// Owns a connected stream socket. Every byte of the stores, the control plane and the TCP lanes passes
/// through this class, so it is the one place that encryption has to change.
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
  std::size_t receive(void* data, std::size_t size) { return read(data, size, 0); }
  std::size_t send(const void* data, std::size_t size);
  std::size_t send(std::span<const iovec> parts);

  /// As receive(), but leaves the bytes to be read again.
  std::size_t peek(void* data, std::size_t size);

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
  };

  std::size_t read(void* data, std::size_t size, int flags);
  std::size_t count_or_throw(ssize_t result);
  std::size_t note_send(ssize_t result);
  void note_end(Ending ending);

  std::shared_ptr<Shared> shared_;
};

}  // namespace rollcall::detail::net
