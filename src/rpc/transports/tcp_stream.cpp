#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "net/socket.h"
#include "rpc/transports/stream.h"

namespace rollcall::detail {
namespace {

class TcpStream final : public Stream {
 public:
  explicit TcpStream(Fd socket) : socket_(std::move(socket)) {
    // A small call cannot overtake what the kernel has queued, and left alone that grows to tens of
    // megabytes. Between hosts, the receive buffer must stay free to grow with the link's delay.
    const int unsent = 256 << 10;
    const int unread = 1 << 20;
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent, sizeof unsent);
    const Address here = local_address(socket_.get());
    Address there;
    if (::getpeername(socket_.get(), there.get(), &there.length) == 0 &&
        (here.is_loopback() || here.endpoint().host == there.endpoint().host)) {
      ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &unread, sizeof unread);
    }
  }

  std::size_t read(std::span<std::byte> space) override {
    return receive_some(socket_.get(), space.data(), space.size());
  }

  std::size_t write(std::span<const ByteSpan> parts) override {
    if (parts.size() == 1) return send_some(socket_.get(), parts[0].data(), parts[0].size());
    std::array<iovec, 64> vectors;
    msghdr message{};
    message.msg_iov = vectors.data();
    message.msg_iovlen = std::min(parts.size(), vectors.size());
    for (std::size_t i = 0; i < message.msg_iovlen; ++i) {
      vectors[i] = {const_cast<std::byte*>(parts[i].data()), parts[i].size()};
    }
    const ssize_t sent = ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) throw SystemError("the connection broke");
    return static_cast<std::size_t>(std::max<ssize_t>(sent, 0));
  }

  short prepare_to_sleep(bool wants_room) override { return wants_room ? POLLIN | POLLOUT : POLLIN; }
  int descriptor() const override { return socket_.get(); }
  std::size_t piece_size() const override { return std::size_t{256} << 10; }
  std::size_t batch_size() const override { return 64; }
  std::string_view name() const override { return "tcp"; }

 private:
  const Fd socket_;
};

}  // namespace

std::unique_ptr<Stream> make_tcp_stream(Fd socket) { return std::make_unique<TcpStream>(std::move(socket)); }

}  // namespace rollcall::detail
