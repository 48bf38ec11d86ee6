#pragma once

#include <string_view>

#include "base/text.h"

namespace rollcall::detail {

enum class LogLevel { debug, info, warn, error };

/// Writes one line to the spdlog logger named "rollcall". Control characters are escaped here, so text from
/// peers can be passed as it came. Never throws.
void log_line(LogLevel level, std::string_view line) noexcept;

template <class... Parts>
void log_debug(const Parts&... parts) {
  log_line(LogLevel::debug, concat(parts...));
}

template <class... Parts>
void log_info(const Parts&... parts) {
  log_line(LogLevel::info, concat(parts...));
}

template <class... Parts>
void log_warn(const Parts&... parts) {
  log_line(LogLevel::warn, concat(parts...));
}

template <class... Parts>
void log_error(const Parts&... parts) {
  log_line(LogLevel::error, concat(parts...));
}

}  // namespace rollcall::detail
