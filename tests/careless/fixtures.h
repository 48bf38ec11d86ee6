#pragma once

#include <gmock/gmock.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {

using namespace std::chrono_literals;

inline constexpr Function<void()> kAct{"act"};
inline constexpr Function<int()> kAsk{"ask"};
inline constexpr Function<void(std::span<const char>)> kPush{"push"};

/// Waits for something that sends no event.
template <class Condition>
bool comes_true(Condition holds) {
  for (const auto deadline = detail::deadline_after(kPatience); !holds(); std::this_thread::sleep_for(1ms)) {
    if (detail::Clock::now() > deadline) return false;
  }
  return true;
}

/// Takes the library's log lines for as long as it lives.
class CapturedLog {
 public:
  explicit CapturedLog(spdlog::level::level_enum level = spdlog::level::warn) {
    logger_->set_level(level);
    spdlog::register_logger(logger_);
  }
  ~CapturedLog() {
    set_paused(false);
    spdlog::drop("rollcall");
  }

  /// While it is paused, whoever writes a line blocks.
  void set_paused(bool paused) {
    const std::lock_guard lock(sink_->lines_mutex);
    sink_->paused = paused;
    sink_->resumed.notify_all();
  }

  /// How many lines hold all the words.
  long count(std::initializer_list<std::string_view> words) const {
    const std::lock_guard lock(sink_->lines_mutex);
    return std::ranges::count_if(sink_->lines, [&](const std::string& line) {
      return std::ranges::all_of(words,
                                 [&](std::string_view word) { return line.find(word) != std::string::npos; });
    });
  }

  testing::AssertionResult shows(std::initializer_list<std::string_view> words) const {
    if (comes_true([&] { return count(words) > 0; })) return testing::AssertionSuccess();
    const std::lock_guard lock(sink_->lines_mutex);
    return testing::AssertionFailure() << "no such line in " << testing::PrintToString(sink_->lines);
  }

 private:
  struct Sink final : spdlog::sinks::base_sink<std::mutex> {
    void sink_it_(const spdlog::details::log_msg& message) override {
      std::unique_lock lock(lines_mutex);
      resumed.wait(lock, [this] { return !paused; });
      lines.emplace_back(message.payload.begin(), message.payload.end());
    }
    void flush_() override {}

    std::mutex lines_mutex;
    std::vector<std::string> lines;
    bool paused = false;
    std::condition_variable resumed;
  };

  const std::shared_ptr<Sink> sink_ = std::make_shared<Sink>();

  // Kept so that the last reference is not dropped inside spdlog, where ThreadSanitizer cannot see the count.
  const std::shared_ptr<spdlog::logger> logger_ = std::make_shared<spdlog::logger>("rollcall", sink_);
};

/// A job whose calls go over the transport that is the test's parameter.
class OverATransport : public testing::TestWithParam<std::string> {
 protected:
  LocalJob& start(int size, const Environment& variables = {}) {
    variables_.emplace(variables);
    job_.emplace(size, [](Options& options) { options.transport = GetParam(); });
    job_->join();
    return *job_;
  }

  void TearDown() override { job_.reset(); }

  std::atomic<int> runs{0};
  Event release;

 private:
  std::optional<ScopedEnvironment> variables_;
  std::optional<LocalJob> job_;
};

inline auto every_transport() { return testing::Values("shm", "tcp", "capnp"); }
inline std::string name_of_transport(const testing::TestParamInfo<std::string>& info) { return info.param; }

}  // namespace rollcall::test
