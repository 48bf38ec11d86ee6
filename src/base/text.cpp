#include "base/text.h"

#include <array>
#include <cmath>
#include <cstdio>

namespace rollcall::detail {
namespace {

// The length of the printable UTF-8 character at the start of the text, or 0 if there is none.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  char32_t point = lead & (0x7fU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xc0) != 0x80) return 0;
    point = point << 6 | (next & 0x3fU);
  }
  constexpr std::array<char32_t, 5> kSmallest{0, 0, 0xa0, 0x800, 0x10000};  // 0x80 to 0x9f are controls.
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  return point >= kSmallest[length] && point <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

std::string format_duration(Duration duration) {
  const double seconds = duration.count();
  std::array<char, 32> text{};
  if (std::abs(seconds) < 0.9995) {
    std::snprintf(text.data(), text.size(), "%.3g ms", seconds * 1000);
  } else {
    std::snprintf(text.data(), text.size(), seconds < 100 ? "%.3g s" : "%.0f s", seconds);
  }
  return text.data();
}

std::string TextPart::join(std::initializer_list<TextPart> parts) {
  std::string text;
  const auto append = [&text]<class Value>(Value value) {
    if constexpr (std::is_same_v<Value, Duration>) {
      text += format_duration(value);
    } else if constexpr (std::is_integral_v<Value> && !std::is_same_v<Value, char>) {
      text += std::to_string(value);
    } else {
      text += value;
    }
  };
  for (const TextPart& part : parts) std::visit(append, part.value_);
  return text;
}

std::string describe_worker(std::string_view name, int rank) {
  return concat(quote(name), " (rank ", rank, ')');
}

std::string format_ranks(const std::vector<int>& ranks) {
  constexpr int kMostRanges = 32;
  if (ranks.empty()) return "no rank";
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  std::size_t first = 0;
  for (int ranges = 0; first < ranks.size() && ranges < kMostRanges; ++ranges) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += concat(first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += concat('-', ranks[last]);
    first = last + 1;
  }
  if (first < ranks.size()) text += concat(" and ", ranks.size() - first, " more");
  return text;
}

std::string format_shape(std::span<const std::int64_t> shape) {
  constexpr std::size_t kMostSizes = 64;
  std::string text;
  for (const std::int64_t size : shape.first(std::min(shape.size(), kMostSizes)))
    text += concat(text.empty() ? "" : ", ", size);
  return concat('[', text, shape.size() > kMostSizes ? ", ...]" : "]");
}

bool is_printable(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string escape(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    if (length == 0) {
      escaped += concat("\\x", to_hex(text.substr(0, 1)));
    } else {
      escaped += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return escaped;
}

std::string abbreviate(std::string_view text, std::size_t limit) {
  if (text.size() <= limit) return std::string(text);
  return concat(text.substr(0, limit / 2), " [...] ", text.substr(text.size() - limit / 2));
}

std::string quote(std::string_view text) { return concat('\'', escape(abbreviate(text, 300)), '\''); }

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const char byte : bytes) {
    hex += kDigits[static_cast<unsigned char>(byte) >> 4];
    hex += kDigits[static_cast<unsigned char>(byte) & 15];
  }
  return hex;
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (;;) {
    const std::size_t end = text.find(separator);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

}  // namespace rollcall::detail
