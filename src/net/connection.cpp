#include "net/connection.h"

#include <sys/socket.h>

namespace rollcall::detail::net {

Connection::Connection(Fd socket) : shared_(std::make_shared<Shared>()) {
  shared_->socket = std::move(socket);
}

std::size_t Connection::send(const void* data, std::size_t size) {
  return note_send(::send(fd(), data, size, MSG_NOSIGNAL | MSG_DONTWAIT));
}

std::size_t Connection::send(std::span<const iovec> parts) {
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

std::size_t Connection::read(void* data, std::size_t size, int flags) {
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
