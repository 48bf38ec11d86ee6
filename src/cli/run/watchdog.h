#pragma once

#include <functional>

namespace rollcall::detail {

/// Runs `body` in a child process, and returns its exit status. Call it while the process has one thread.
///
/// A process cannot clean up after its own SIGKILL, so there are two, and whichever outlives the other kills
/// every descendant. This one stays in the terminal's foreground and passes its signals on, a byte each,
/// through the descriptor that `body` is given. That descriptor reaches its end when this process is gone.
int run_with_watchdog(const std::function<int(int signals)>& body);

}  // namespace rollcall::detail
