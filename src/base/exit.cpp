#include "base/exit.h"

#include <atomic>
#include <cstdlib>
#include <thread>

#include "base/clock.h"

namespace rollcall::detail {
namespace {

std::atomic<bool> gate_closed{false};
std::atomic<int> threads_inside{0};

void close_gate() {
  gate_closed = true;
  // Bounded, because the count is never released in a forked child or behind a blocked log sink.
  const TimePoint limit = Clock::now() + std::chrono::milliseconds(200);
  while (threads_inside > 0 && Clock::now() < limit) std::this_thread::yield();
}

}  // namespace

ExitGate::ExitGate() {
  ++threads_inside;
  open_ = !gate_closed;
}

ExitGate::~ExitGate() { --threads_inside; }

void protect_from_exit() { std::atexit(close_gate); }

}  // namespace rollcall::detail
