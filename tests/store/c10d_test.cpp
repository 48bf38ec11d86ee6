// PyTorch's protocol between our own client and server. torch_test.cpp holds both against the real thing.
#include "servers.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;

Connect start_c10d_on_our_server() {
  return [master = host_store()] {
    return std::make_shared<C10dStore>(C10dStoreOptions{.endpoint = master->endpoint()});
  };
}

INSTANTIATE_TEST_SUITE_P(C10d, StoreConformance,
                         testing::Values(Backend{"OurServer", start_c10d_on_our_server}),
                         testing::PrintToStringParamName());

std::string from_hex(std::string hex) {
  std::erase(hex, ' ');
  std::string bytes;
  for (std::size_t i = 0; i < hex.size(); i += 2)
    bytes += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
  return bytes;
}

// A connection that is past the opening, which it sends a byte at a time.
struct BareC10dClient : BareSocket {
  explicit BareC10dClient(const TcpStore& server) : BareSocket(to(server.endpoint())) {
    for (const char byte : from_hex("00 cef7853c")) send({&byte, 1});
  }

  // A ping follows each request, so that a reply which is too long or too early shows.
  bool exchanges(const std::string& request, const std::string& reply) const {
    send(from_hex(request + "0d e72b0000"));
    const std::string expected = from_hex(reply + "e72b0000");
    return receive(expected.size()) == expected;
  }
};

TEST(C10dServer, AnswersAsPyTorchDoes) {
  const auto master = host_store();
  const BareC10dClient client(*master);
  const std::string zero = "0000000000000000";
  const std::string one = "0100000000000000";
  const std::string two = "0200000000000000";
  const std::string key = two + "2f6b";
  const std::string counter = "0500000000000000 696e69742f";
  EXPECT_TRUE(client.exchanges("04" + counter + one, one));
  EXPECT_TRUE(client.exchanges("11", one + counter));
  EXPECT_TRUE(client.exchanges("03" + key, zero));
  EXPECT_TRUE(client.exchanges("06" + one + key, ""));
  EXPECT_TRUE(client.exchanges("02" + key + one + "65" + one + "78", one + "65"));
  EXPECT_TRUE(client.exchanges("0c", "01"));
  EXPECT_TRUE(client.exchanges("01" + key + "0400000000000000 202b3578", ""));  // " +5x"
  EXPECT_TRUE(client.exchanges("06" + one + key + "0c", "00 01"));
  EXPECT_TRUE(client.exchanges("04" + key + "f9ffffffffffffff", "feffffffffffffff"));
  EXPECT_TRUE(client.exchanges("05" + zero + "0a" + zero + "07", "00" + two));
  EXPECT_EQ(master->list_keys(), Store::Keys{"k"});
  EXPECT_EQ(master->get("k"), "-2");
}

TEST(C10dServer, APushWakesOneWaiterAndABarrierWakesAll) {
  const auto master = host_store();
  const BareC10dClient first(*master);
  const BareC10dClient second(*master);
  const std::string one = "0100000000000000";
  const std::string key = "0200000000000000 2f71";
  EXPECT_TRUE(first.exchanges("06" + one + key, ""));
  EXPECT_TRUE(second.exchanges("06" + one + key, ""));
  EXPECT_TRUE(second.exchanges("0e" + key + one + "61", ""));
  EXPECT_TRUE(first.exchanges("0f" + key + "10" + key, "00" + one + one + "61 0000000000000000"));
  EXPECT_TRUE(second.exchanges("0c", "01"));

  const std::string barrier = "12" + key + "0200000000000000";
  EXPECT_TRUE(first.exchanges(barrier, ""));
  EXPECT_TRUE(second.exchanges(barrier, "00"));
  EXPECT_TRUE(first.exchanges("", "00"));
  EXPECT_EQ(master->server_stats().pending_waits, 0U);
}

TEST(C10dServer, ABadRequestClosesOnlyItsConnection) {
  const auto master = host_store();
  master->set("k", "abc");
  const std::string wait = "06 0100000000000000 0000000000000000";
  for (const std::string& request :
       std::vector<std::string>{"63", "00 cef7853c", "03 ffffffffffffffff", "05 ffffffffffffff7f",
                                "04 0200000000000000 2f6b 0100000000000000", wait + wait}) {
    const BareC10dClient client(*master);
    client.send(from_hex("0d 01020304" + request));
    EXPECT_EQ(client.receive(4), from_hex("01020304"));
    EXPECT_ERROR(client.receive(1), unavailable) << request;
  }
  EXPECT_EQ(master->get("k"), "abc");
}

TEST(C10dServer, ALastRequestThatComesWithTheCloseCounts) {
  ServerProcess server;
  TcpStore observer({.endpoint = server.endpoint});
  {
    const BareC10dClient client(observer);
    EXPECT_TRUE(client.exchanges("", ""));
    freeze(server);
    client.send(from_hex("01 0200000000000000 2f6b 0100000000000000 76"));
  }
  server.signal(SIGCONT);
  EXPECT_EQ(observer.get("k"), "v");
  EXPECT_TRUE(
      eventually([&] { return observer.server_stats().open_connections == 2; }));  // With the master's.
}

TEST(C10dServer, ATokenShutsTheProtocolOut) {
  const auto master = host_store({.token = "secret"});
  EXPECT_ERROR(C10dStore({.endpoint = master->endpoint(), .connect_timeout = 50ms}), timeout, "hung up",
               "token");
}

TEST(C10dStore, AnotherProgramOnThePortIsCalledThat) {
  const detail::Fd listener = detail::listen_on(detail::Endpoint{"127.0.0.1", 0});
  auto client = in_background([&] { C10dStore({.endpoint = endpoint_of(listener)}); });
  const BareSocket talker = BareSocket::from(listener);
  talker.send("HTTP/1.1 400 Bad Request\r\n\r\n");
  EXPECT_ERROR(client.get(), unavailable, "not a PyTorch store");
}

TEST(C10dStore, ALostServerStaysLost) {
  const ReservedPort port;
  auto master = host_store({.endpoint = port.endpoint()});
  C10dStore client({.endpoint = port.endpoint()});
  auto waiting = in_background([&] { client.get("k", forever); });
  ASSERT_TRUE(has_pending_waits(*master, 1));
  master = nullptr;
  EXPECT_ERROR(waiting.get(), unavailable, "lost the store");
  master = host_store({.endpoint = port.endpoint()});
  EXPECT_ERROR(client.set("k", "v"), unavailable, "lost the store");
}

TEST(C10dStore, NoCallHangsOnAFrozenServer) {
  ServerProcess server;
  std::stop_source stop;
  C10dStore watchful({.endpoint = server.endpoint, .silence_timeout = 900ms});
  C10dStore hasty({.endpoint = server.endpoint});
  C10dStore trusting({.endpoint = server.endpoint, .stop = stop.get_token(), .silence_timeout = forever});
  EXPECT_ERROR(watchful.get("k", 1200ms), timeout);  // A server that answers pings is not silent.
  freeze(server);
  auto waiting = in_background([&] { watchful.get("k", forever); });
  auto setting = in_background([&] { trusting.set("k", "v"); });
  EXPECT_ERROR(hasty.get("k", 10ms), timeout, "slow to answer");
  stop.request_stop();
  EXPECT_ERROR(setting.get(), cancelled);
  EXPECT_ERROR(waiting.get(), unavailable, "silent for 900 ms");
}

}  // namespace
}  // namespace rollcall::test
