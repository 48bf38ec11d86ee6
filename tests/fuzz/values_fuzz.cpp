// Arguments and results: any bytes either fail cleanly or give a value that encodes and decodes again.
#include <rollcall/error.h>

#include "../support/sample_types.h"
#include "fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace rollcall::test;
  std::string again;
  try {
    again = encoded(decoded<Everything>(as_text(data, size)));
  } catch (const rollcall::Error& error) {
    FUZZ_CHECK(error.code() == rollcall::ErrorCode::invalid_argument);
    return 0;
  }
  FUZZ_CHECK(encoded(decoded<Everything>(again)).size() == again.size());
  return 0;
}
