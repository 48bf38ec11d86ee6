#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "net/socket.h"
#include "rpc/transports/byte_stream.h"

namespace rollcall::detail {
namespace {

class TcpStream final : public ByteStream {
 public:
  explicit TcpStream(net::Connection connection) : connection_(std::move(connection)) {
    // A small call cannot overtake what the kernel has queued, and left alone that grows to tens of
    // megabytes. Between hosts, the receive buffer must stay free to grow with the link's delay.
    const int unsent = 256 << 10;
    const int unread = 1 << 20;
    ::setsockopt(connection_.fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent, sizeof unsent);
    const Address here = local_address(connection_.fd());
    const std::optional<Address> there = peer_address(connection_.fd());
    if (there && (here.is_loopback() || here.endpoint().host == there->endpoint().host)) {
      ::setsockopt(connection_.fd(), SOL_SOCKET, SO_RCVBUF, &unread, sizeof unread);
      // Within a host there is no congestion, and the pacing of an algorithm such as BBR only slows things
      // down.
      constexpr std::string_view kUnpaced = "reno";
      ::setsockopt(connection_.fd(), IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
    }
  }

  std::size_t read(std::span<std::byte> space) override {
    return connection_.receive(space.data(), space.size());
  }

  std::size_t write(std::span<const ByteSpan> parts) override {
    if (parts.size() == 1) return connection_.send(parts[0].data(), parts[0].size());
    std::array<iovec, 64> vectors;
    const std::size_t count = std::min(parts.size(), vectors.size());
    for (std::size_t i = 0; i < count; ++i)
      vectors[i] = {const_cast<std::byte*>(parts[i].data()), parts[i].size()};
    return connection_.send(std::span(vectors).first(count));
  }

  short prepare_to_sleep(bool wants_room) override {
    if (connection_.holds_input()) return 0;
    return wants_room ? POLLIN | POLLOUT : POLLIN;
  }
  int descriptor() const override { return connection_.fd(); }
  void shut_down() override { connection_.shut_down(); }
  std::size_t piece_size() const override { return std::size_t{256} << 10; }
  std::size_t batch_size() const override { return 64; }
  std::string_view name() const override { return "tcp"; }

 private:
  net::Connection connection_;
};

}  // namespace

std::unique_ptr<ByteStream> make_tcp_stream(net::Connection connection) {
  return std::make_unique<TcpStream>(std::move(connection));
}

}  // namespace rollcall::detail
