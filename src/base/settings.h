#pragma once

#include <rollcall/duration.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rollcall::detail {

inline constexpr int kMaxWorldSize = 1 << 20;

/// A value as a person typed it, with the name of the variable, field or flag that it came from.
/// Each parser ignores surrounding blanks, and throws invalid_argument naming both the setting and its value.
struct Setting {
  std::string name;
  std::string value;

  std::int64_t as_integer(std::int64_t lowest, std::int64_t highest) const;

  /// true, yes, on and 1, or false, no, off and 0, in any letter case.
  bool as_bool() const;

  /// Seconds, or a number with one of us, ms, s, m, h.
  Duration as_duration() const;

  /// Bytes, or a whole number with one of KiB, MiB, GiB (also written K, M, G).
  std::uint64_t as_size() const;

  /// Throws "NAME='value' <problem>".
  [[noreturn]] void reject(std::string_view problem) const;
};

/// An environment variable, trimmed. An empty one counts as unset.
std::optional<Setting> read_variable(const char* name);

}  // namespace rollcall::detail
