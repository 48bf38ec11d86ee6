// No text makes the reader of etcd's answers throw, and any bytes survive the way through its JSON.

#include <string>

#include "fuzz.h"
#include "store/etcd/messages.h"

using namespace rollcall;
using namespace rollcall::detail;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string text(test::as_text(data, size));
  parse_etcd_answer(text);
  parse_etcd_answer(R"({"header":{},)" + text + "}");
  const auto answer = parse_etcd_answer(R"({"header":{},"kvs":[{"value":)" + etcd_bytes(text) + "}]}");
  FUZZ_CHECK(answer && answer->pairs.size() == 1 && answer->pairs[0].value == text);
  return 0;
}
