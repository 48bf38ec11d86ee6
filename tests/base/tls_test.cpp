// Encrypted connections, with the test as the network between their ends.
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <string>

#include "base/text.h"
#include "net/connection.h"
#include "net/credentials.h"
#include "net/socket.h"
#include "support/errors.h"

namespace rollcall::detail {
namespace {

struct End {
  End(TlsSession::Role role, std::string_view token) {
    std::array<int, 2> ends{};
    ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
    wire = Fd(ends[0]);
    connection.emplace(Fd(ends[1])).start_tls(role, token);
  }

  /// What this end has put on the network.
  std::string take_sent() const {
    std::string bytes;
    std::array<char, 4096> piece{};
    while (const std::size_t got = receive_some(wire.get(), piece.data(), piece.size()))
      bytes.append(piece.data(), got);
    return bytes;
  }

  void deliver(std::string_view bytes) const {
    EXPECT_EQ(send_some(wire.get(), bytes.data(), bytes.size()), bytes.size());
  }

  /// Adds to `received` until there is no more for now.
  void read() {
    std::array<char, 100> piece{};
    while (const std::size_t got = connection->receive(piece.data(), piece.size()))
      received.append(piece.data(), got);
  }

  std::string encrypt(std::string_view text) {
    EXPECT_EQ(connection->send(text.data(), text.size()), text.size());
    return take_sent();
  }

  Fd wire;
  std::optional<net::Connection> connection;
  std::string received;
};

struct EncryptedPair {
  EncryptedPair() {
    for (int flight = 0; flight < 2; ++flight) {
      client.connection->negotiate();
      server.deliver(client.take_sent());
      server.connection->negotiate();
      client.deliver(server.take_sent());
    }
    EXPECT_EQ(client.connection->negotiate() | server.connection->negotiate(), 0);
  }

  End client{TlsSession::Role::client, "secret"};
  End server{TlsSession::Role::server, "secret"};
};

TEST(Tls, NoFlippedByteIsDeliveredAndNothingAfterIt) {
  const std::size_t record_size = EncryptedPair().client.encrypt("second").size();
  for (std::size_t at = 0; at < record_size; ++at) {
    EncryptedPair pair;
    const std::string first = pair.client.encrypt("first");
    std::string second = pair.client.encrypt("second");
    second[at] ^= 1;
    // A flipped length shows only once that many bytes have come.
    pair.server.deliver(concat(first, second, pair.client.encrypt(std::string(300, 'x'))));
    EXPECT_ERROR(pair.server.read(), unavailable, "damaged or forged") << at;
    EXPECT_EQ(pair.server.received, "first") << at;
    EXPECT_ERROR(pair.client.deliver(pair.server.take_sent()), unavailable, "closed");
  }
}

TEST(Tls, NoRecordIsDeliveredTwiceOutOfOrderOrOnAnotherConnection) {
  EncryptedPair replayed;
  const std::string record = replayed.client.encrypt("pay");
  EXPECT_EQ(record.find("pay"), std::string::npos);
  replayed.server.deliver(record + record);
  EXPECT_ERROR(replayed.server.read(), unavailable, "damaged or forged");
  EXPECT_EQ(replayed.server.received, "pay");

  EncryptedPair other;
  other.server.deliver(record);
  EXPECT_ERROR(other.server.read(), unavailable, "damaged or forged");

  EncryptedPair skipping;
  skipping.client.encrypt("dropped");
  skipping.server.deliver(skipping.client.encrypt("later"));
  EXPECT_ERROR(skipping.server.read(), unavailable, "damaged or forged");
  EXPECT_EQ(other.server.received + skipping.server.received, "");
}

TEST(Tls, NoPartOfARecordThatIsCutOffIsDelivered) {
  const std::size_t record_size = EncryptedPair().client.encrypt("second").size();
  for (std::size_t kept = 1; kept < record_size; ++kept) {
    EncryptedPair pair;
    const std::string first = pair.client.encrypt("first");
    pair.server.deliver(first + pair.client.encrypt("second").substr(0, kept));
    pair.server.wire = Fd();
    EXPECT_ERROR(pair.server.read(), unavailable, "closed");
    EXPECT_EQ(pair.server.received, "first");
  }
}

TEST(Tls, SaysWhenItHoldsInputThatTheSocketNoLongerShows) {
  EncryptedPair pair;
  pair.server.deliver(pair.client.encrypt("ab"));
  char byte = 0;
  EXPECT_EQ(pair.server.connection->peek(&byte, 1), 1U);
  for (const char expected : {'a', 'b'}) {
    EXPECT_TRUE(pair.server.connection->holds_input());
    EXPECT_EQ(pair.server.connection->receive(&byte, 1), 1U);
    EXPECT_EQ(byte, expected);
  }
  // Reading from the buffer has shown nothing of the socket, so it takes one more read.
  EXPECT_TRUE(pair.server.connection->holds_input());
  EXPECT_EQ(pair.server.connection->receive(&byte, 1), 0U);
  EXPECT_FALSE(pair.server.connection->holds_input());
}

TEST(Tls, ChangesItsKeyOnALongConnection) {
  EncryptedPair pair;
  const std::size_t record_size = EncryptedPair().client.encrypt("x").size();
  constexpr std::size_t kRecords = 70'000;
  int key_changes = 0;
  for (std::size_t i = 0; i < kRecords; ++i) {
    const std::string sent = pair.client.encrypt("x");
    key_changes += sent.size() > record_size ? 1 : 0;
    pair.server.deliver(sent);
    pair.server.read();
  }
  EXPECT_EQ(key_changes, 1);
  EXPECT_EQ(pair.server.received.size(), kRecords);
}

}  // namespace
}  // namespace rollcall::detail
