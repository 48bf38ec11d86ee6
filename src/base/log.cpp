#include "base/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <memory>

#include "base/exit_gate.h"
#include "base/settings.h"

namespace rollcall::detail {
namespace {

constexpr const char* kLoggerName = "rollcall";

// Not registered with spdlog, so that an application can register its own under the name at any time.
spdlog::logger* make_default_logger() {
  auto* logger = new spdlog::logger(kLoggerName, std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_level(spdlog::level::warn);
  if (const auto setting = read_variable("ROLLCALL_LOG")) {
    const std::string name = to_lower(setting->value);
    const auto level = spdlog::level::from_str(name);
    if (level != spdlog::level::off || name == "off") {
      logger->set_level(level);
    } else {
      logger->warn(
          "ROLLCALL_LOG={} is not one of trace, debug, info, warn, error, critical and off; using warn",
          escape(setting->value));
    }
  }
  spdlog::get(kLoggerName);  // Builds spdlog's registry, so that the gate closes before it is destroyed.
  protect_from_exit();
  return logger;
}

}  // namespace

void log_line(LogLevel level, std::string_view line) noexcept {
  static constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                      spdlog::level::err};
  try {
    const ExitGate gate;
    if (!gate.is_open()) return;
    static spdlog::logger* const default_logger = make_default_logger();
    const std::shared_ptr<spdlog::logger> replacement = spdlog::get(kLoggerName);
    spdlog::logger& logger = replacement ? *replacement : *default_logger;
    const auto spdlog_level = kLevels[static_cast<std::size_t>(level)];
    if (logger.should_log(spdlog_level)) logger.log(spdlog_level, spdlog::string_view_t(escape(line)));
  } catch (...) {
    // There is nowhere left to report a failure to log.
  }
}

}  // namespace rollcall::detail
