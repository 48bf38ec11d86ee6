// Arguments and results: any bytes either fail cleanly or give a value that encodes and decodes again.
#include <rollcall/error.h>
#include <rollcall/tensor.h>

#include "../support/sample_types.h"
#include "fuzz.h"

namespace {

template <class T>
void check_decoding(std::string_view bytes) {
  using namespace rollcall::test;
  std::string again;
  try {
    again = encoded(decoded<T>(bytes));
  } catch (const rollcall::Error& error) {
    FUZZ_CHECK(error.code() == rollcall::ErrorCode::invalid_argument);
    return;
  }
  FUZZ_CHECK(encoded(decoded<T>(again)).size() == again.size());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes = rollcall::test::as_text(data, size);
  check_decoding<rollcall::test::Everything>(bytes);
  check_decoding<rollcall::Tensor>(bytes);
  return 0;
}
