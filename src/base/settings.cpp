#include "base/settings.h"

#include <rollcall/error.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/text.h"

namespace rollcall::detail {
namespace {

// Reads the number at the start of the text and returns what follows it, in lower case.
template <class Number>
std::optional<std::string> split_number(std::string_view text, Number& number) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (text.empty()) return std::nullopt;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  return to_lower(trim(text.substr(static_cast<std::size_t>(end - text.data()))));
}

}  // namespace

void Setting::reject(std::string_view problem) const {
  throw Error(ErrorCode::invalid_argument, concat(name, '=', quote(value), ' ', problem));
}

std::int64_t Setting::as_integer(std::int64_t lowest, std::int64_t highest) const {
  std::int64_t number = 0;
  const auto rest = split_number(value, number);
  if (!rest || !rest->empty() || number < lowest || number > highest) {
    reject(concat("must be a whole number from ", lowest, " to ", highest));
  }
  return number;
}

bool Setting::as_bool() const {
  const std::string word = to_lower(trim(value));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  reject("must be true or false");
}

Duration Setting::as_duration() const {
  double number = 0;
  const auto unit = split_number(value, number);
  if (unit && std::isfinite(number)) {
    if (unit->empty() || unit == "s") return Duration(number);
    if (unit == "us") return Duration(number / 1e6);
    if (unit == "ms") return Duration(number / 1e3);
    if (unit == "m" || unit == "min") return Duration(number * 60);
    if (unit == "h") return Duration(number * 3600);
  }
  reject("must be a duration, such as 30 (seconds), 500ms, 2.5s or 10m");
}

std::uint64_t Setting::as_size() const {
  std::uint64_t number = 0;
  const auto unit = split_number(value, number);
  int shift = -1;
  if (unit && (unit->empty() || unit == "b")) shift = 0;
  if (unit == "k" || unit == "kib") shift = 10;
  if (unit == "m" || unit == "mib") shift = 20;
  if (unit == "g" || unit == "gib") shift = 30;
  if (shift < 0 || number > std::numeric_limits<std::uint64_t>::max() >> shift) {
    reject("must be a size, such as 4096 (bytes), 64KiB, 16MiB or 2GiB");
  }
  return number << shift;
}

std::optional<Setting> read_variable(const char* name) {
  const char* raw = std::getenv(name);
  const std::string_view value = trim(raw != nullptr ? raw : "");
  if (value.empty()) return std::nullopt;
  return Setting{name, std::string(value)};
}

}  // namespace rollcall::detail
