// Run-time types. The input is a type, a newline and bytes. Any bytes either fail cleanly, or give a value
// that fits the type again.
#include <rollcall/rref.h>
#include <rollcall/value.h>

#include "fuzz.h"

// Without a job, every reference arrives empty.
std::shared_ptr<rollcall::detail::ObjectProxy> rollcall::detail::read_reference(Reader& in) {
  in.skip(12);
  return nullptr;
}

void rollcall::detail::write_reference(Writer& out, const std::shared_ptr<ObjectProxy>&) {
  out.write(std::pair(std::int32_t{-1}, std::uint64_t{0}));
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace rollcall;
  const std::string_view input = test::as_text(data, size);
  const std::size_t newline = input.find('\n');
  const dynamic::Type type = dynamic::Type::parse(input.substr(0, newline));
  const detail::Payload bytes = detail::Payload::copy_of(input.substr(newline + 1));
  const dynamic::Type any = dynamic::Type::parse("any");
  for (const dynamic::Type* const read_as : {&type, &any}) {
    try {
      Reader in(bytes);
      const dynamic::Value value = dynamic::read_value(in, *read_as);
      detail::Payload again;
      Writer out(again, false);
      dynamic::write_value(out, type, value, "it");
    } catch (const dynamic::Mismatch&) {
      // A struct with one name twice is no C++ type, and has no Value.
      FUZZ_CHECK(read_as == &any || type.text.find('{') != std::string::npos);
    } catch (const Error& error) {
      FUZZ_CHECK(error.code() == ErrorCode::invalid_argument);
    }
  }
  return 0;
}
