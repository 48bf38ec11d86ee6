#include "cli/common/process_setup.h"

namespace rollcall::detail {

sigset_t block_signals(std::initializer_list<int> numbers) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int number : numbers) ::sigaddset(&set, number);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  for (const int number : numbers) std::signal(number, SIG_DFL);
  return set;
}

void raise_descriptor_limit() {
  const rlimit raised{original_descriptor_limit().rlim_max, original_descriptor_limit().rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &raised);
}

const rlimit& original_descriptor_limit() {
  static const rlimit original = [] {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    return limit;
  }();
  return original;
}

}  // namespace rollcall::detail
