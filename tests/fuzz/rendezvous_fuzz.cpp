// The first byte chooses among the parsers of URLs, node lists, PMI replies and rendezvous files.

#include <rollcall/error.h>

#include "base/text.h"
#include "fuzz.h"
#include "rendezvous/address_file.h"
#include "rendezvous/announce.h"
#include "rendezvous/launcher.h"
#include "rendezvous/url.h"

namespace rollcall::detail {
namespace {

void parse_as(int kind, const std::string& text) {
  if (kind == 0) {
    const Url url = parse_url({"url", text});
    FUZZ_CHECK(is_valid_scheme(url.scheme) && is_printable(url.location));
    const Endpoint endpoint = url.endpoint();
    FUZZ_CHECK(parse_endpoint({"again", endpoint.to_string()}) == endpoint);
  } else if (kind == 1) {
    const std::string host = first_host({"list", text});
    FUZZ_CHECK(!host.empty() && host.find_first_of("[],") == std::string::npos);
  } else if (kind == 2) {
    FUZZ_CHECK(parse_pmi_reply(text, "get_result").at("cmd") == "get_result");
    FUZZ_CHECK(text.find("cmd=get_result") != std::string::npos);
  } else {
    FUZZ_CHECK(parse_address_file(text, "file").has_value() == !trim(text).empty());
  }
}

}  // namespace
}  // namespace rollcall::detail

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  try {
    rollcall::detail::parse_as(data[0] % 4, std::string(rollcall::test::as_text(data + 1, size - 1)));
  } catch (const rollcall::Error& error) {
    FUZZ_CHECK(rollcall::detail::is_printable(error.what()));
  }
  return 0;
}
