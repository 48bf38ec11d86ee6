// Any text is either an endpoint that survives being printed and parsed again, or refused by name.

#include <rollcall/error.h>

#include "base/text.h"
#include "fuzz.h"
#include "net/endpoint.h"

using namespace rollcall;
using namespace rollcall::detail;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Endpoint endpoint;
  try {
    endpoint = parse_endpoint({"NAME", std::string(test::as_text(data, size))});
  } catch (const Error& error) {
    FUZZ_CHECK(error.code() == ErrorCode::invalid_argument);
    FUZZ_CHECK(std::string_view(error.what()).starts_with("NAME=") && is_printable(error.what()));
    return 0;
  }
  FUZZ_CHECK(!endpoint.host.empty() && endpoint.port >= 0 && endpoint.port <= 65535);
  FUZZ_CHECK(parse_endpoint({"NAME", endpoint.to_string()}) == endpoint);
  return 0;
}
