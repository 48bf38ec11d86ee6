#pragma once

namespace rollcall::detail {

/// Keeps background threads out of a library whose statics exit() is destroying.
///
/// A process may exit while the threads here still run. Call protect_from_exit() once after a library has set
/// up its statics, and hold an ExitGate around each use of it.
class ExitGate {
 public:
  ExitGate();
  ~ExitGate();
  ExitGate(const ExitGate&) = delete;
  ExitGate& operator=(const ExitGate&) = delete;

  /// False once the process is exiting: the library must not be used.
  bool is_open() const { return open_; }

 private:
  bool open_;
};

/// Makes exit() close the gate before it destroys any static that exists now.
void protect_from_exit();

}  // namespace rollcall::detail
