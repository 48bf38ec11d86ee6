#pragma once

#include <string>

namespace rollcall::detail {

/// Under a smaller CPU quota, a thread that polls uses up the time of the one that works.
inline constexpr double kFewestCoresToPoll = 2;

/// The cores that this process may run on.
int count_usable_cores();

/// How many cores' worth of time the process's cgroup and its ancestors allow, or infinity. It reads the
/// files below `root`, of either version of cgroups.
double read_cpu_quota(const std::string& root = "");

/// Tells the processor that this thread is in a busy loop, so that it leaves more to the core's other thread.
inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace rollcall::detail
