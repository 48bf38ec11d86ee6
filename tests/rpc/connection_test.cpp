#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <future>

#include "rpc/transports/rpc_connection.h"
#include "support/process.h"

namespace rollcall::detail {
namespace {

TEST(AnRpcConnection, IsClosedOnceAWriteFailsThoughNoReadHas) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()), 0);
  const Fd peer(ends[1]);
  ASSERT_EQ(::shutdown(peer.get(), SHUT_RD), 0);
  std::promise<void> closed;
  const std::future<void> has_closed = closed.get_future();
  Loop loop("test");
  loop.run([&] {
    auto connection = kj::heap<RpcConnection>(kj::heap<AsyncSocket>(loop, Fd(ends[0])));
    auto noticed = connection->when_closed().then([&closed] { closed.set_value(); });
    loop.spawn(noticed.attach(kj::mv(connection)));
  });
  EXPECT_EQ(has_closed.wait_for(test::kPatience), std::future_status::ready);
}

TEST(AnRpcConnection, TellsAnOrderlyCloseFromAReset) {
  const Fd listener = listen_on(Endpoint{"127.0.0.1", 0});
  for (const bool resets : {false, true}) {
    Fd client = start_connect(local_address(listener.get()));
    ASSERT_TRUE(wait_until_ready(listener.get(), POLLIN, deadline_after(test::kPatience)));
    Fd peer = accept_from(listener.get());
    if (resets) {
      const linger at_once{1, 0};
      ::setsockopt(peer.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
      peer = Fd();
    } else {
      ::shutdown(peer.get(), SHUT_WR);
    }
    std::promise<bool> in_order;
    std::future<bool> answer = in_order.get_future();
    Loop loop("test");
    loop.run([&] {
      auto connection = kj::heap<RpcConnection>(kj::heap<AsyncSocket>(loop, std::move(client)));
      auto noticed = connection->when_closed().then(
          [&in_order, &closed = *connection] { in_order.set_value(closed.closed_in_order()); });
      loop.spawn(noticed.attach(kj::mv(connection)));
    });
    EXPECT_EQ(answer.get(), !resets);
  }
}

}  // namespace
}  // namespace rollcall::detail
