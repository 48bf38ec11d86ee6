#pragma once

// A process may call exit() while the library's threads still run and use statics, which exit() destroys in
// the reverse order of their construction. One hook stops those threads in time, in two stages.
//
// First, before the application's statics are destroyed, no more handlers or continuations start.
//
// Second, before the statics of a library that we use (spdlog, libcurl) are destroyed, the ExitGate closes.
// That comes as late as it can, because the application's destructors may still log, or call shutdown().
// OpenSSL has a gate of its own, which closes later or never, since shutdown() needs it for TLS.
namespace rollcall::detail {

/// Sets what the first stage does. `stop` may be called many times, and must not wait for long.
void set_user_code_stopper(void (*stop)());

/// Makes the first stage run before the destructor of any static that exists now. An exit() on the main
/// thread always runs it before all statics; this is for an exit() on any other.
void stop_user_code_before_present_statics();

/// Makes both stages run before the destructor of any static that exists now. Call it once after a library
/// has set up its statics, and hold an ExitGate around each use of that library.
void protect_from_exit();

/// Runs both stages now, and closes OpenSSL's gate too. OpenSSL calls it just before it destroys its statics.
void close_openssl_gate();

/// While an open one lives, the second stage waits.
class ExitGate {
 public:
  enum Kind { common, openssl };

  explicit ExitGate(Kind kind = common);
  ~ExitGate();
  ExitGate(const ExitGate&) = delete;
  ExitGate& operator=(const ExitGate&) = delete;

  /// False once the process is exiting: the library must not be used.
  bool is_open() const { return open_; }

 private:
  Kind kind_;
  bool open_;
};

}  // namespace rollcall::detail
