#pragma once

#include <string>
#include <string_view>

#include "base/text.h"

namespace rollcall::detail {

/// Any bytes in double quotes, as both JSON and Prometheus's labels take them. escape() leaves only printable
/// UTF-8, so no newline is left to escape.
inline std::string string_literal(std::string_view text) {
  std::string result = "\"";
  for (const char byte : escape(text)) {
    if (byte == '"' || byte == '\\') result += '\\';
    result += byte;
  }
  return result + '"';
}

}  // namespace rollcall::detail
