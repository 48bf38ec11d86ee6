#pragma once

#include <array>
#include <memory>
#include <string>
#include <thread>

#include "base/system.h"

namespace rollcall::detail {

/// Copies the workers' output to this process's own, whole lines at a time, each after its prefix. It has a
/// thread of its own, so a slow reader can block the workers but never the supervisor.
class OutputRelay {
 public:
  OutputRelay();

  /// Abandons what has not been written.
  ~OutputRelay();

  /// A worker's standard output and error, whose lines go to this process's. Where that is a terminal, the
  /// worker gets a pseudo-terminal, so that it flushes each line as it would without the relay. Both are also
  /// appended to the file at `log_path`, unless that is empty. Throws SystemError.
  std::array<Fd, 2> open(const std::string& prefix, const std::string& log_path);

  /// From now on, output that nobody reads is dropped. Until then, the worker gets a broken pipe.
  void outlive_reader();

  /// Writes a line of this command's own to standard error, after what the workers have written so far.
  void say(std::string line);

  /// Asks for the rest to be written. The descriptor returned becomes readable when it has been.
  int finish();

 private:
  struct Copier;
  const std::shared_ptr<Copier> copier_;
  std::thread thread_;
};

}  // namespace rollcall::detail
