#include "base/exit.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "base/clock.h"
#include "base/log.h"
#include "base/timings.h"

namespace rollcall::detail {
namespace {

enum class ExitStage { stop_user_code, close_gate };

constinit std::atomic<void (*)()> user_code_stopper{nullptr};
constinit std::atomic<bool> has_flushed_at_exit{false};
constinit std::atomic<bool> gate_closed{false};
constinit std::atomic<int> threads_inside_gate{0};

// Runs every stage up to the given one. It is registered many times over, so each part is safe to repeat.
template <ExitStage Last>
void exit_hook() {
  if (const auto stop = user_code_stopper.load()) stop();
  if (gate_closed) return;
  // Once for each stage, since every flush waits afresh for a sink that blocks.
  if (!has_flushed_at_exit.exchange(true) || Last == ExitStage::close_gate) flush_log();
  if (Last != ExitStage::close_gate) return;
  gate_closed = true;
  const TimePoint limit = Clock::now() + kLongestExitGateWait;
  while (threads_inside_gate > 0 && Clock::now() < limit) std::this_thread::yield();
}

// exit() destroys its own thread's thread-locals before any static, however late that static was built. So
// the main thread gets one that runs the hook. This initialiser runs there, unless the library is loaded
// later.
[[maybe_unused]] const bool main_thread_has_exit_hook = [] {
  struct RunsHook {
    ~RunsHook() { exit_hook<ExitStage::stop_user_code>(); }
  };
  if (::gettid() != ::getpid()) return false;
  [[maybe_unused]] thread_local const RunsHook runs_hook;
  return true;
}();

}  // namespace

void set_user_code_stopper(void (*stop)()) { user_code_stopper = stop; }

void stop_user_code_before_present_statics() {
  constexpr int kMostRegistrations = 1000;  // Each takes memory, and cannot be taken back.
  static std::atomic<int> registrations{0};
  if (registrations < kMostRegistrations && ++registrations <= kMostRegistrations)
    std::atexit(exit_hook<ExitStage::stop_user_code>);
}

void protect_from_exit() { std::atexit(exit_hook<ExitStage::close_gate>); }

void close_exit_gate() { exit_hook<ExitStage::close_gate>(); }

ExitGate::ExitGate() {
  ++threads_inside_gate;
  open_ = !gate_closed;
}

ExitGate::~ExitGate() { --threads_inside_gate; }

}  // namespace rollcall::detail
