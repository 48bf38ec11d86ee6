#include "net/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/log.h"
#include "net/socket.h"

namespace rollcall::detail::net {

Connection::Connection(Fd socket) : shared_(std::make_shared<Shared>()) {
  shared_->socket = std::move(socket);
}

std::size_t Connection::send(const void* data, std::size_t size) {
  if (shared_->tls) {
    const iovec part{const_cast<void*>(data), size};
    return send_encrypted({&part, 1});
  }
  return note_send(::send(fd(), data, size, MSG_NOSIGNAL | MSG_DONTWAIT));
}

std::size_t Connection::send(std::span<const iovec> parts) {
  if (shared_->tls) return send_encrypted(parts);
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(parts.data());
  message.msg_iovlen = parts.size();
  return note_send(::sendmsg(fd(), &message, MSG_NOSIGNAL | MSG_DONTWAIT));
}

std::size_t Connection::peek(void* data, std::size_t size) { return read(data, size, MSG_PEEK); }

void Connection::shut_down() {
  note_end(Ending::broken);
  ::shutdown(fd(), SHUT_RDWR);
}

bool Connection::is_unix() const { return local_address(fd()).storage.ss_family == AF_UNIX; }

void Connection::start_tls(TlsSession::Role role, std::string_view token) {
  shared_->tls = std::make_unique<TlsSession>(role, token);
}

short Connection::negotiate() {
  for (;;) {
    bool is_complete = false;
    try {
      is_complete = shared_->tls->negotiate();
    } catch (const Error&) {
      const std::string_view alert = shared_->tls->output();
      ::send(fd(), alert.data(), alert.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
      throw;
    }
    if (!flush_tls_output()) return POLLOUT;
    if (is_complete) return 0;
    if (!fill_tls_input()) return POLLIN;
  }
}

// Bytes count as sent only once the kernel has all of their records, so no owner has to flush.
std::size_t Connection::send_encrypted(std::span<const iovec> parts) {
  std::size_t offered = 0;
  for (const iovec& part : parts) offered += part.iov_len;
  std::size_t sent = 0;
  while (flush_tls_output()) {
    sent += std::exchange(shared_->encrypted, 0);
    if (sent >= offered) break;
    shared_->encrypted = shared_->tls->encrypt(parts, sent);
  }
  return sent;
}

bool Connection::flush_tls_output() {
  TlsSession& tls = *shared_->tls;
  if (const std::string_view bytes = tls.output(); !bytes.empty()) {
    tls.drop_output(note_send(::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT)));
  }
  return tls.output().empty();
}

bool Connection::fill_tls_input() {
  FrameBuffer& input = shared_->tls->input();
  const std::span<std::byte> space = input.space();
  const std::size_t got = read_socket(space.data(), space.size(), 0);
  input.commit(got);
  shared_->socket_may_hold_more = got == space.size();
  return got > 0;
}

std::size_t Connection::read_encrypted(void* data, std::size_t size, bool peeks) try {
  shared_->socket_may_hold_more = true;  // What is decrypted from the buffer says nothing of the socket.
  do {
    if (const std::size_t got = shared_->tls->decrypt(data, size, peeks)) return got;
  } while (fill_tls_input());
  return 0;
} catch (const SystemError& error) {
  if (error.number() == EBADMSG && shared_->ending == Ending::none) {
    log_without_blocking(LogLevel::warn,
                         concat("closing the connection with ", describe_peer(fd()), ": ", error.what()));
    shut_down();
  }
  throw;
}

std::size_t Connection::read(void* data, std::size_t size, int flags) {
  return shared_->tls ? read_encrypted(data, size, flags == MSG_PEEK) : read_socket(data, size, flags);
}

std::size_t Connection::read_socket(void* data, std::size_t size, int flags) {
  const ssize_t got = ::recv(fd(), data, size, flags | MSG_DONTWAIT);
  if (got != 0) return count_or_throw(got);
  note_end(Ending::orderly);
  throw SystemError("the connection closed", ECONNRESET);
}

std::size_t Connection::count_or_throw(ssize_t result) {
  if (result >= 0) return static_cast<std::size_t>(result);
  const int number = errno;
  if (number == EAGAIN || number == EINTR) return 0;
  note_end(Ending::broken);
  throw SystemError("the connection broke", number);
}

std::size_t Connection::note_send(ssize_t result) {
  if (result > 0) shared_->watchdog.note_send();
  return count_or_throw(result);
}

// Only the first ending counts: the kernel reports a reset once, and later reads look like an orderly close.
void Connection::note_end(Ending ending) {
  Ending none = Ending::none;
  shared_->ending.compare_exchange_strong(none, ending);
}

}  // namespace rollcall::detail::net
