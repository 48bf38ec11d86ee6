#pragma once

#include <memory>
#include <string>
#include <thread>

#include "base/system.h"

namespace rollcall::detail {

/// Copies the workers' output to this process's own, whole lines at a time, each after its prefix. It has a
/// thread to itself, so that a reader who is slow holds up the workers but never their supervision.
class OutputRelay {
 public:
  OutputRelay();

  /// Abandons what has not been written.
  ~OutputRelay();

  /// A descriptor for a worker to write to, whose lines go to `destination`: 1 or 2. If that is a terminal
  /// then so is this, and the worker flushes its lines as it would alone.
  Fd open(int destination, std::string prefix);

  /// Writes a line of this command's own to standard error, after what the workers have written so far.
  void say(std::string line);

  /// Asks for the rest to be written. The descriptor returned becomes readable when it has been.
  int finish();

 private:
  struct State;
  const std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace rollcall::detail
