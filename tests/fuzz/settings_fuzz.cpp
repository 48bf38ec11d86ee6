// Any text is either parsed to a sane value, or refused in a printable message that names the setting.

#include <rollcall/error.h>

#include <cmath>

#include "base/clock.h"
#include "base/settings.h"
#include "base/text.h"
#include "fuzz.h"

using namespace rollcall;
using namespace rollcall::detail;

template <class Parse>
static void accepts_or_explains(Parse parse) {
  try {
    parse();
  } catch (const Error& error) {
    FUZZ_CHECK(error.code() == ErrorCode::invalid_argument);
    FUZZ_CHECK(std::string_view(error.what()).starts_with("NAME="));
    FUZZ_CHECK(is_printable(error.what()));
  }
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Setting setting{"NAME", std::string(test::as_text(data, size))};
  accepts_or_explains([&] { setting.as_bool(); });
  accepts_or_explains([&] { setting.as_size(); });
  accepts_or_explains([&] {
    const std::int64_t number = setting.as_integer(-5, kMaxWorldSize);
    FUZZ_CHECK(number >= -5 && number <= kMaxWorldSize);
  });
  accepts_or_explains([&] {
    const Duration duration = setting.as_duration();
    FUZZ_CHECK(!std::isnan(duration.count()));
    const TimePoint before = Clock::now();
    FUZZ_CHECK(deadline_after(duration) >= before);
    FUZZ_CHECK(!format_duration(duration).empty());
  });
  const std::string escaped = escape(setting.value);
  FUZZ_CHECK(is_printable(escaped) && escape(escaped) == escaped);
  return 0;
}
