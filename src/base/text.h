#pragma once

#include <rollcall/duration.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

namespace rollcall::detail {

/// "250 ms", "2.5 s".
std::string format_duration(Duration duration);

/// One argument of concat(). It refers to text, and owns none.
class TextPart {
 public:
  template <class Part>
  explicit TextPart(const Part& part) : value_(value_of(part)) {}

  static std::string join(std::initializer_list<TextPart> parts);

 private:
  template <class Part>
  static auto value_of(const Part& part) {
    if constexpr (std::is_same_v<Part, char>) {
      return part;
    } else if constexpr (std::is_integral_v<Part>) {
      return std::conditional_t<std::is_signed_v<Part>, long long, unsigned long long>{part};
    } else if constexpr (std::is_convertible_v<Part, Duration>) {
      return Duration(part);
    } else if constexpr (requires {
                           part.native();
                         }) {  // A path, without the cost of including <filesystem>.
      return std::string_view(part.native());
    } else {
      return std::string_view(part);
    }
  }

  std::variant<std::string_view, char, long long, unsigned long long, Duration> value_;
};

/// Joins strings, paths, characters, integers and durations into one string. The work is done out of line,
/// because hundreds of messages each instantiate this.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return TextPart::join({TextPart(parts)...});
}

/// "'ps' (rank 0)": the way messages name a worker.
std::string describe_worker(std::string_view name, int rank);

/// Ascending ranks as "rank 2" or "ranks 2, 5-9". A very long list is cut short, with a count of the rest.
std::string format_ranks(const std::vector<int>& ranks);

/// "[1024, 768]". A very long shape is cut short.
std::string format_shape(std::span<const std::int64_t> shape);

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
