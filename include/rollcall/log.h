#pragma once

#include <string_view>

namespace rollcall {

enum class LogLevel { debug, info, warn, error };

/// Takes one log line. It returns false to leave the line to the spdlog logger, and must not throw.
using LogHandler = bool (*)(LogLevel level, std::string_view line);

/// Sends the process's log lines from `lowest` up to a function, in place of spdlog; null undoes that. The
/// handler runs on a background thread, one line at a time, and may block: lines then wait, and those beyond
/// 1,024 are dropped and counted.
void set_log_handler(LogHandler handler, LogLevel lowest = LogLevel::warn);

/// Waits, for a second at most, until the waiting lines have been written.
void flush_log() noexcept;

}  // namespace rollcall
