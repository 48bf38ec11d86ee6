// Whatever a store sends, its client reads the same replies however the stream is cut, or fails with an
// Error.

#include "fuzz.h"
#include "store/tcp/protocol.h"

using namespace rollcall;
using namespace rollcall::detail;

namespace {

std::string rewrite_replies(std::string_view stream, std::size_t read_size) {
  StoreReplyReader reader;
  OutputQueue out;
  try {
    for (std::size_t at = 0; at < stream.size(); at += read_size) {
      for (std::string_view input = stream.substr(at, read_size); !input.empty();) {
        const std::optional<StoreReply> reply = reader.read(input);
        if (reply)
          write_reply(out, reply->id,
                      reply->outcome == StoreOutcome::failed ? StoreReply::failure(reply->error()) : *reply);
      }
    }
  } catch (const Error& error) {
    out.append(error.what());
  }
  return out.take_all();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  const std::string_view stream = test::as_text(data + 1, size - 1);
  FUZZ_CHECK(rewrite_replies(stream, data[0] + 1) == rewrite_replies(stream, size));
  return 0;
}
