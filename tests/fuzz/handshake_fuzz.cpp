// No bytes convince a side that has a token, and a handshake never asks for more than its limit.

#include <algorithm>

#include "fuzz.h"
#include "net/handshake.h"

using namespace rollcall;
using namespace rollcall::detail;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  const bool is_server = (data[0] & 1) != 0;
  const std::string token = (data[0] & 2) != 0 ? "secret" : "";
  const bool opens_properly = (data[0] & 4) != 0;

  Handshake client = Handshake::client({token}, {Purpose::lane, "job", 1});
  Handshake server = Handshake::server({token}, [&](const Greeting&) { FUZZ_CHECK(token.empty()); });
  if (opens_properly) {  // So that the fuzzer reaches the proofs.
    server.feed(client.take_output());
    client.feed(server.take_output());
  }

  Handshake& side = is_server ? server : client;
  const std::string stream = std::string(kHandshakeMagic).append(test::as_text(data + 1, size - 1));
  for (std::size_t fed = 0; fed < stream.size() && side.wanted() > 0;) {
    FUZZ_CHECK(fed + side.wanted() <= HandshakeLimits().bytes + 2 * kHandshakeMagic.size());
    const std::string_view piece = std::string_view(stream).substr(fed, side.wanted());
    side.feed(piece);
    fed += piece.size();
  }
  if (side.wanted() == 0 && !token.empty()) FUZZ_CHECK(side.failure());
  return 0;
}
