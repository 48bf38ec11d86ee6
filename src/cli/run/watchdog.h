#pragma once

#include <functional>

namespace rollcall::detail {

/// Set in the byte of a signal by which a person says that the workers are not to be waited for.
inline constexpr int kForcingBit = 0x80;

/// Runs `body` in a child process, and returns its exit status. Call it while the process has one thread.
///
/// No process can clean up after its own SIGKILL, so the two watch each other: whichever survives kills every
/// descendant. The parent stays in the terminal's foreground, and writes the number of each signal that it
/// gets, as one byte, to the descriptor that `body` is given. End of file there means that the parent has
/// died.
int run_with_watchdog(const std::function<int(int signals)>& body);

}  // namespace rollcall::detail
