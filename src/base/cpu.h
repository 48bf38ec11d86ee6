#pragma once

namespace rollcall::detail {

/// Tells the processor that this thread is in a busy loop, so that it leaves more to the core's other thread.
inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace rollcall::detail
