#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/system.h"

namespace rollcall::test {

using Environment = std::map<std::string, std::string>;

inline constexpr Duration kPatience{40};

/// A child process in a group of its own, which is killed when this object or the thread that made it ends.
/// Its standard output and error are collected together. Waits throw std::runtime_error, with that output,
/// when their time runs out.
class Process {
 public:
  /// The child gets this process's environment with `variables` on top.
  explicit Process(const std::vector<std::string>& command, const Environment& variables = {});
  ~Process();

  pid_t pid() const { return pid_; }
  void signal(int number) const;

  /// Writes a line to its standard input.
  void tell(std::string_view line) const;

  /// Waits for a whole line that holds `text`, and returns what follows the text on the first such line.
  std::string await(std::string_view text, Duration limit = kPatience);

  /// Waits for it to end. Returns its exit code, or 128 plus the signal that killed it.
  int wait(Duration limit = kPatience);

  bool is_running() const;
  std::string output() const;

 private:
  void collect();

  pid_t pid_ = -1;
  detail::Fd input_;
  detail::Fd output_pipe_;
  detail::Fd pidfd_;
  mutable std::mutex mutex_;  // Guards the two below.
  std::string output_;
  std::optional<int> status_;
  std::condition_variable changed_;
  std::thread collector_;
};

/// A port on 127.0.0.1 that stays bound, but not listening: connecting is refused, nobody else is given it,
/// and a server that sets SO_REUSEADDR can listen on it. For tests that must name a port before its server
/// starts.
class ReservedPort {
 public:
  ReservedPort();
  int port() const { return port_; }
  std::string endpoint() const { return "127.0.0.1:" + std::to_string(port_); }

 private:
  detail::Fd socket_;
  int port_ = 0;
};

/// A new folder that is removed with all it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Sets variables in this process and puts the old values back. Use it while no other thread runs.
class ScopedEnvironment {
 public:
  explicit ScopedEnvironment(const Environment& variables);
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ~ScopedEnvironment();

 private:
  std::map<std::string, std::optional<std::string>> previous_;
};

/// The path of a program that the build put beside the running test.
std::string built_program(std::string_view name);

}  // namespace rollcall::test
