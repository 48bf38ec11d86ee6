#include "base/exit.h"

#include <pthread.h>
#include <unistd.h>

#include <array>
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

struct GateState {
  std::atomic<bool> is_closed{false};
  std::atomic<int> threads_inside{0};

  void close() {
    is_closed = true;
    const TimePoint limit = Clock::now() + kLongestExitGateWait;
    while (threads_inside > 0 && Clock::now() < limit) std::this_thread::yield();
  }
};
constinit std::array<GateState, 2> gates{};  // By ExitGate::Kind.

// A forked child has none of the threads that were inside.
[[maybe_unused]] const int fork_empties_gates = ::pthread_atfork(nullptr, nullptr, [] {
  for (GateState& gate : gates) gate.threads_inside = 0;
});

// Runs every stage up to the given one. It is registered many times over, so each part is safe to repeat.
template <ExitStage Last>
void exit_hook() {
  if (const auto stop = user_code_stopper.load()) stop();
  if (gates[ExitGate::common].is_closed) return;
  // Once for each stage, since every flush waits afresh for a sink that blocks.
  if (!has_flushed_at_exit.exchange(true) || Last == ExitStage::close_gate) flush_log();
  if (Last == ExitStage::close_gate) gates[ExitGate::common].close();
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

void close_openssl_gate() {
  exit_hook<ExitStage::close_gate>();
  gates[ExitGate::openssl].close();
}

ExitGate::ExitGate(Kind kind) : kind_(kind) {
  ++gates[kind].threads_inside;
  open_ = !gates[kind].is_closed;
}

ExitGate::~ExitGate() { --gates[kind_].threads_inside; }

}  // namespace rollcall::detail
