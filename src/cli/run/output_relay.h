#pragma once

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

  /// A descriptor for a worker to write to, whose lines go to `destination`: 1 or 2. If that is a terminal,
  /// the descriptor is a pseudo-terminal, so that the worker flushes each line as it would without the relay.
  Fd open(int destination, std::string prefix);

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
