#include "base/log.h"

#include <pthread.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <condition_variable>
#include <deque>
#include <memory>

#include "base/background.h"
#include "base/exit.h"
#include "base/fork.h"
#include "base/mutex.h"
#include "base/settings.h"
#include "base/timings.h"

namespace rollcall {
namespace detail {
namespace {

constexpr const char* kLoggerName = "rollcall";

// The logger's level when it was last used, for threads that must not block and so cannot look it up.
constinit std::atomic<spdlog::level::level_enum> known_level{spdlog::level::debug};

constinit std::atomic<LogHandler> log_handler{nullptr};
constinit std::atomic<LogLevel> lowest_for_handler{LogLevel::warn};

// Held across fork(), so that a child never finds spdlog's registry locked by one of the library's threads.
constinit std::mutex lookup_mutex;

[[gnu::constructor(101)]] void keep_lookups_out_of_forks() {
  const auto unlock = [] { lookup_mutex.unlock(); };
  ::pthread_atfork([] { lookup_mutex.lock(); }, unlock, unlock);
}

std::shared_ptr<spdlog::logger> find_registered_logger() {
  const std::lock_guard lock(lookup_mutex);
  return spdlog::get(kLoggerName);
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  return kLevels[static_cast<std::size_t>(level)];
}

// Not registered with spdlog, so that an application can register its own under the name at any time. It has
// a lock of its own, because a child of fork() may find spdlog's taken for ever.
struct DefaultLogger {
  DefaultLogger() {
    logger.set_level(spdlog::level::warn);
    find_registered_logger();  // Builds spdlog's registry, so that the gate closes before it is destroyed.
    protect_from_exit();
    const auto setting = read_variable("ROLLCALL_LOG");
    if (!setting) return;
    const std::string name = to_lower(setting->value);
    const auto level = spdlog::level::from_str(name);
    if (level != spdlog::level::off || name == "off") {
      logger.set_level(level);
    } else {
      logger.warn(
          "ROLLCALL_LOG={} is not one of trace, debug, info, warn, error, critical and off; using warn",
          escape(setting->value));
    }
  }

  std::mutex mutex;  // Held while the logger writes, since its sink has no lock.
  spdlog::logger logger{kLoggerName, std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

void write_line(spdlog::level::level_enum level, std::string_view line) noexcept try {
  const ExitGate gate;
  if (!gate.is_open()) return;
  DefaultLogger& own = per_process<DefaultLogger>();
  const std::shared_ptr<spdlog::logger> replacement = find_registered_logger();
  spdlog::logger& logger = replacement ? *replacement : own.logger;
  known_level.store(logger.level(), std::memory_order_relaxed);
  if (line.empty() || !logger.should_log(level)) return;
  const auto lock = replacement ? std::unique_lock<std::mutex>() : std::unique_lock(own.mutex);
  logger.log(level, spdlog::string_view_t(escape(line)));
} catch (...) {
  // There is nowhere left to report a failure to log.
}

void write_queued_line(LogLevel level, std::string_view line) noexcept try {
  const LogHandler handler = log_handler;
  if (handler == nullptr || !handler(level, escape(line))) write_line(to_spdlog(level), line);
} catch (const std::bad_alloc&) {
  // There is nowhere left to report a failure to log.
}

class LogQueue {
 public:
  void add(LogLevel level, std::string_view line) {
    const MutexLock lock(mutex_);
    if (lines_.size() < kMostLines) {
      lines_.emplace_back(level, abbreviate(line, kLongestLine));
    } else {
      ++dropped_;
    }
    if (!is_writing_) is_writing_ = run_in_background([this] { write_all(); });
  }

  void flush() {
    MutexLock lock(mutex_);
    if (is_writing_) {
      written_.wait_for(lock, kLongestLogFlush, [this]() ROLLCALL_REQUIRES(mutex_) { return !is_writing_; });
    } else if (!lines_.empty()) {  // There was no thread to be had.
      is_writing_ = true;
      lock.unlock();
      write_all();
    }
  }

 private:
  static constexpr std::size_t kMostLines = 1024;
  static constexpr std::size_t kLongestLine = 8192;

  void write_all() {
    MutexLock lock(mutex_);
    while (!lines_.empty()) {
      const auto [level, line] = std::move(lines_.front());
      lines_.pop_front();
      const std::uint64_t dropped = lines_.empty() ? std::exchange(dropped_, 0) : 0;
      lock.unlock();
      write_queued_line(level, line);
      if (dropped != 0) {
        write_queued_line(LogLevel::warn,
                          concat(dropped, " log lines were dropped, because the log was not being read"));
      }
      lock.lock();
    }
    is_writing_ = false;
    written_.notify_all();
  }

  Mutex mutex_;  // It is never held while writing.
  std::deque<std::pair<LogLevel, std::string>> lines_ ROLLCALL_GUARDED_BY(mutex_);
  std::uint64_t dropped_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  bool is_writing_ ROLLCALL_GUARDED_BY(mutex_) = false;
  std::condition_variable written_;
};

}  // namespace

void log_line(LogLevel level, std::string_view line) noexcept {
  if (NeverBlock::applies_here() || log_handler != nullptr) return log_without_blocking(level, line);
  write_line(to_spdlog(level), line);
}

void log_without_blocking(LogLevel level, std::string_view line) noexcept try {
  // For spdlog, warnings are always queued, since its level may have changed.
  const bool is_wanted =
      log_handler != nullptr
          ? level >= lowest_for_handler
          : level >= LogLevel::warn || to_spdlog(level) >= known_level.load(std::memory_order_relaxed);
  if (is_wanted) per_process<LogQueue>().add(level, line);
} catch (const std::bad_alloc&) {
  // There is nowhere left to report a failure to log.
}

void open_log() noexcept { write_line(spdlog::level::off, ""); }

}  // namespace detail

void set_log_handler(LogHandler handler, LogLevel lowest) {
  detail::lowest_for_handler = lowest;
  detail::log_handler = handler;
}

void flush_log() noexcept { detail::per_process<detail::LogQueue>().flush(); }

}  // namespace rollcall
