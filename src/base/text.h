#pragma once

#include <rollcall/duration.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rollcall::detail {

/// "250 ms", "2.5 s".
std::string format_duration(Duration duration);

/// Joins strings, characters, integers and durations into one string.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
      text += std::to_string(part);
    } else if constexpr (std::is_convertible_v<Part, Duration>) {
      text += format_duration(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

/// "'ps' (rank 0)": the way messages name a worker.
std::string describe_worker(std::string_view name, int rank);

/// Ascending ranks as "rank 2" or "ranks 2, 5-9". A very long list is cut short, with a count of the rest.
std::string format_ranks(const std::vector<int>& ranks);

/// Whether the text is valid UTF-8 without control characters.
bool is_printable(std::string_view text);

/// Writes control characters and invalid UTF-8 as \xNN. Escaping twice changes nothing more.
std::string escape(std::string_view text);

/// Keeps both ends of a text that is longer than `limit` bytes.
std::string abbreviate(std::string_view text, std::size_t limit);

/// Escaped, abbreviated and in single quotes: the way messages show a name, key or value.
std::string quote(std::string_view text);

std::string to_hex(std::string_view bytes);
std::string to_lower(std::string_view text);
std::string_view trim(std::string_view text);

/// The pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace rollcall::detail
