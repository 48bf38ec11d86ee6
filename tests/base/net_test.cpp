#include <array>
#include <csignal>
#include <cstring>

#include "base/text.h"
#include "net/framing.h"
#include "net/handshake.h"
#include "net/loop.h"
#include "support/errors.h"

namespace rollcall::detail {
namespace {

// Runs both sides a byte at a time, and keeps all that crossed.
struct Exchange {
  Exchange(
      const char* client_token, const char* server_token, const Handshake::Admit& admit = [](auto&) {})
      : client(Handshake::client({client_token}, {Purpose::lane, "job", 3})),
        server(Handshake::server({server_token}, admit)) {
    while (pass(client, server) + pass(server, client) > 0) {
    }
  }

  std::size_t pass(Handshake& from, Handshake& to) {
    const std::string bytes = from.take_output();
    for (const char& byte : bytes) {
      if (to.wanted() > 0) to.feed({&byte, 1});
    }
    wire += bytes;
    return bytes.size();
  }

  Handshake client;
  Handshake server;
  std::string wire;
};

// Cases 2 and 6 of RFC 4231, and a key of exactly one block.
TEST(Handshake, ProofsAreHmacSha256) {
  EXPECT_EQ(to_hex(token_proof("Jefe", "what do ya ", "want for nothing?")),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
  EXPECT_EQ(to_hex(token_proof(std::string(131, '\xaa'), "",
                               "Test Using Larger Than Block-Size Key - Hash Key First")),
            "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
  EXPECT_EQ(to_hex(token_proof(std::string(64, 'k'), "client", "")),
            "ce4de473664e5c2289ef1ca6b4bda446dbff1b74a8fe08b8452e27afda3a749b");
}

TEST(Handshake, AdmitsWithOrWithoutATokenAndNeverSendsIt) {
  for (const char* token : {"", "open sesame"}) {
    const Exchange exchange(token, token);
    EXPECT_FALSE(exchange.client.failure() || exchange.server.failure());
    EXPECT_EQ(exchange.client.wanted() + exchange.server.wanted(), 0U);
    EXPECT_EQ(exchange.server.greeting().job, "job");
    EXPECT_EQ(exchange.server.greeting().rank, 3);
    EXPECT_EQ(exchange.wire.find("sesame"), std::string::npos);
  }
}

TEST(Handshake, BothSidesLearnOfAWrongOrMissingToken) {
  for (const auto& [client, server] : {std::pair{"a", "b"}, {"", "b"}, {"a", ""}}) {
    const Exchange exchange(client, server, [](auto&) { ADD_FAILURE() << "admitted"; });
    EXPECT_EQ(exchange.client.failure().value().code(), ErrorCode::unauthenticated);
    EXPECT_EQ(exchange.server.failure().value().code(), ErrorCode::unauthenticated);
  }
}

TEST(Handshake, ARecordedServerDoesNotConvinceAnotherClient) {
  Handshake first = Handshake::client({"secret"}, {});
  Handshake server = Handshake::server({"secret"}, [](auto&) {});
  Handshake second = Handshake::client({"secret"}, {});
  for (int step = 0; step < 2; ++step) {
    server.feed(first.take_output());
    const std::string answer = server.take_output();
    first.feed(answer);
    second.feed(answer);
  }
  EXPECT_FALSE(first.failure());
  EXPECT_EQ(second.failure().value().code(), ErrorCode::unauthenticated);
}

TEST(Handshake, ARefusalReachesTheClient) {
  const Exchange exchange("t", "t", [](auto&) { throw Error(ErrorCode::join_conflict, "another job"); });
  EXPECT_ERROR(throw exchange.client.failure().value(), join_conflict, "another job");
}

TEST(Handshake, EndsAtTheFirstForeignByteOrOversizedMessage) {
  using namespace std::string_literals;
  for (const std::string& bytes : {"G"s, "ROLLCALL\0\0\0\0\xff\xff\xff\x0f"s}) {
    Handshake server = Handshake::server({""}, [](auto&) {});
    server.feed(bytes);
    EXPECT_TRUE(server.met_stranger());
    EXPECT_EQ(server.wanted(), 0U);
  }
}

TEST(EndpointRange, IsAPortOrARangeOfThem) {
  const auto parse = [](const char* text) {
    const EndpointRange range = parse_endpoint_range({"SETTING", text});
    return concat(range.host, ' ', range.ports.first, ' ', range.ports.last);
  };
  EXPECT_EQ(parse("my-host:0"), "my-host 0 0");
  EXPECT_EQ(parse("[::]:40000-40009 "), ":: 40000 40009");
  for (const char* bad : {"h:9-8", "h:0-5", "h:1-", "h:-5", "h:1-2-3", "h:1-70000", ":1-2", "40000-40009"})
    EXPECT_ERROR(parse(bad), invalid_argument, "SETTING") << bad;
}

TEST(FrameBuffer, DoesNotGrowForAnAnnouncedLength) {
  FrameBuffer buffer(64);
  const std::array<std::uint32_t, 2> table{0, 1 << 20};
  std::memcpy(buffer.space().data(), table.data(), sizeof table);
  buffer.commit(sizeof table);
  EXPECT_TRUE(buffer.take_frame(1 << 30).empty());
  EXPECT_LE(buffer.space().size(), 64U);
  EXPECT_ERROR(buffer.take_frame(1024), too_large, "1024");
}

TEST(Loop, CarriesErrorsAndLeavesSignalsAlone) {
  for (const int number : {SIGPIPE, SIGUSR1}) std::signal(number, SIG_DFL);
  Loop loop("test");
  EXPECT_ERROR(loop.run([] { kj::throwFatalException(to_kj(Error(ErrorCode::too_large, "big"))); }),
               too_large, "big");
  for (const int number : {SIGPIPE, SIGUSR1}) EXPECT_EQ(std::signal(number, SIG_DFL), SIG_DFL);
  loop.stop();
  EXPECT_FALSE(loop.post([] {}));
}

}  // namespace
}  // namespace rollcall::detail
