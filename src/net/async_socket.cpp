#include "net/async_socket.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "base/log.h"
#include "net/timings.h"

namespace rollcall::detail {
namespace {

class Acceptor {
 public:
  Acceptor(Loop& loop, Fd listener, std::function<void(kj::Own<AsyncSocket>)> accepted,
           std::function<bool()> has_room)
      : loop_(loop),
        listener_(loop, std::move(listener)),
        accepted_(std::move(accepted)),
        has_room_(std::move(has_room)) {}

  kj::Promise<void> run() {
    auto again = [this] { return run(); };
    try {
      if (has_room_ && !has_room_()) return loop_.sleep(kAcceptPauseWithoutRoom).then(kj::mv(again));
      if (Fd fd = accept_from(listener_.fd())) {
        accepted_(kj::heap<AsyncSocket>(loop_, std::move(fd)));
        // Polling for another connection is much cheaper than an accept() that fails, which first builds a
        // socket.
        if (wait_until_ready(listener_.fd(), POLLIN, Clock::now())) return kj::evalLater(kj::mv(again));
      }
      failing_ = false;
      return listener_.when_readable().then(kj::mv(again));
    } catch (const std::exception& error) {
      if (!std::exchange(failing_, true)) log_error(error.what(), "; will keep trying");
      return loop_.sleep(kAcceptPauseAfterFailure).then(kj::mv(again));
    }
  }

 private:
  Loop& loop_;
  AsyncSocket listener_;
  std::function<void(kj::Own<AsyncSocket>)> accepted_;
  std::function<bool()> has_room_;
  bool failing_ = false;
};

}  // namespace

AsyncSocket::AsyncSocket(Loop& loop, net::Connection connection)
    : loop_(loop),
      connection_(std::move(connection)),
      observer_(kj::heap<kj::UnixEventPort::FdObserver>(loop.port(), fd(),
                                                        kj::UnixEventPort::FdObserver::OBSERVE_READ_WRITE)) {}

kj::Promise<kj::Own<AsyncSocket>> AsyncSocket::connect(Loop& loop, const Address& address) {
  return catch_errors([&] {
    auto socket = kj::heap<AsyncSocket>(loop, start_connect(address));
    auto writable = socket->when_writable();
    return writable.then([socket = kj::mv(socket), address]() mutable {
      return catch_errors([&]() -> kj::Promise<kj::Own<AsyncSocket>> {
        finish_connect(socket->fd(), address);
        return kj::mv(socket);
      });
    });
  });
}

void AsyncSocket::break_when_unreachable(Duration timeout) {
  if (!has_limit(timeout)) return;
  // The kernel sends little more than a hundred probes, and they have to span the timeout.
  set_timeouts({timeout, std::max(std::min<Duration>(timeout / 7, kLongestWorkerKeepalive), timeout / 100)});
}

void AsyncSocket::set_timeouts(const TcpTimeouts& timeouts) {
  if (connection_.set_timeouts(timeouts)) loop_.keep_checking(connection_.watchdog());
}

net::Connection AsyncSocket::release() {
  observer_ = nullptr;
  return std::move(connection_);
}

kj::Promise<void> AsyncSocket::when_readable() {
  return connection_.holds_input() ? kj::evalLater([] {}) : observer_->whenBecomesReadable();
}

kj::Promise<std::size_t> AsyncSocket::read_some(std::span<std::byte> space) {
  return catch_errors([&]() -> kj::Promise<std::size_t> {
    const std::size_t got = connection_.receive(space.data(), space.size());
    if (got > 0) return got;
    return when_readable().then([this, space] { return read_some(space); });
  });
}

kj::Promise<void> AsyncSocket::write(std::string bytes) { return write_from(std::move(bytes), 0); }

kj::Promise<void> AsyncSocket::write_from(std::string bytes, std::size_t offset) {
  return catch_errors([&]() -> kj::Promise<void> {
    while (offset < bytes.size()) {
      const std::size_t sent = connection_.send(bytes.data() + offset, bytes.size() - offset);
      if (sent == 0) {
        return when_writable().then([this, bytes = std::move(bytes), offset]() mutable {
          return write_from(std::move(bytes), offset);
        });
      }
      offset += sent;
    }
    return kj::READY_NOW;
  });
}

kj::Promise<char> AsyncSocket::peek() {
  return catch_errors([this]() -> kj::Promise<char> {
    if (char first = 0; connection_.peek(&first, 1) > 0) return first;
    return when_readable().then([this] { return peek(); });
  });
}

kj::Promise<void> AsyncSocket::greet(const Credentials& credentials, const Greeting& greeting) {
  auto handshake = kj::heap(Handshake::client(credentials, greeting));
  auto shaken = start_tls(credentials).then([this, &steps = *handshake] { return shake_hands(steps); });
  return shaken.attach(kj::mv(handshake));
}

kj::Promise<void> AsyncSocket::start_tls(const Credentials& credentials) {
  return catch_errors([&]() -> kj::Promise<void> {
    if (!credentials.tls || connection_.is_unix()) return kj::READY_NOW;
    connection_.start_tls(TlsSession::Role::client, credentials.token);
    return negotiate();
  });
}

kj::Promise<char> AsyncSocket::await_client(const Credentials& credentials) {
  return peek().then([this, &credentials](char first) {
    return catch_errors([&]() -> kj::Promise<char> {
      const bool needs_tls = credentials.tls && !connection_.is_unix();
      if (needs_tls != (first == kTlsOpening)) return refuse(first);
      if (!needs_tls) return first;
      connection_.start_tls(TlsSession::Role::server, credentials.token);
      return negotiate().then([this] { return peek(); });
    });
  });
}

// Only rollcall's own clients can read the reason, so the server logs it too.
kj::Exception AsyncSocket::refuse(char first_byte) {
  static std::atomic<bool> has_warned{false};
  const Error error = tls_mismatch(first_byte == kTlsOpening);
  if (!has_warned.exchange(true)) log_warn("refused ", describe_peer(fd()), ": ", error.what());
  std::array<char, 4096> opening;  // Closing with input unread would reset the connection.
  connection_.receive(opening.data(), opening.size());
  if (first_byte == kTlsOpening || first_byte == kHandshakeMagic[0]) {
    const std::string refusal = Handshake::refusal(error);
    connection_.send(refusal.data(), refusal.size());
  }
  return to_kj(error);
}

kj::Promise<void> AsyncSocket::negotiate() {
  return catch_errors([this]() -> kj::Promise<void> {
    const short awaited = connection_.negotiate();
    if (awaited == 0) return kj::READY_NOW;
    return (awaited == POLLIN ? when_readable() : when_writable()).then([this] { return negotiate(); });
  });
}

kj::Promise<void> AsyncSocket::shake_hands(Handshake& handshake) {
  return write(handshake.take_output()).then([this, &handshake]() -> kj::Promise<void> {
    if (handshake.failure()) return to_kj(*handshake.failure());
    if (handshake.wanted() == 0) return kj::READY_NOW;
    auto input = kj::heapArray<char>(handshake.wanted());
    auto read = read_some(std::as_writable_bytes(std::span(input.begin(), input.size())));
    return read.then([this, &handshake, input = kj::mv(input)](std::size_t got) {
      handshake.feed({input.begin(), got});
      return shake_hands(handshake);
    });
  });
}

kj::Promise<void> accept_forever(Loop& loop, Fd listener, std::function<void(kj::Own<AsyncSocket>)> accepted,
                                 std::function<bool()> has_room) {
  auto acceptor = kj::heap<Acceptor>(loop, std::move(listener), std::move(accepted), std::move(has_room));
  auto running = kj::evalLater([&acceptor = *acceptor] { return acceptor.run(); });
  return running.attach(kj::mv(acceptor));
}

}  // namespace rollcall::detail
