#pragma once

#include <rollcall/log.h>

#include <string_view>

#include "base/text.h"

namespace rollcall::detail {

using rollcall::flush_log;
using rollcall::LogLevel;

/// Writes one line to the spdlog logger named "rollcall". Control characters are escaped here, so text from
/// peers can be passed as it came. It blocks for as long as the logger's sink does, except under NeverBlock
/// or with a LogHandler, where it is log_without_blocking(). Never throws.
void log_line(LogLevel level, std::string_view line) noexcept;

/// Leaves the line for a background thread to write. If too many are waiting it is dropped, and a later line
/// gives the count.
void log_without_blocking(LogLevel level, std::string_view line) noexcept;

/// Looks up the logger's level, which threads that may not block cannot do. Call it before starting one.
void open_log() noexcept;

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
