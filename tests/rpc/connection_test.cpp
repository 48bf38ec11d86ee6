#include <gtest/gtest.h>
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

}  // namespace
}  // namespace rollcall::detail
