#include "cli/common/process_setup.h"

#include <unistd.h>

#include <filesystem>

#include "base/text.h"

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

std::string make_folder(const Setting& setting) {
  std::error_code error;
  std::filesystem::create_directories(setting.value, error);
  if (!error && ::access(setting.value.c_str(), W_OK | X_OK) != 0)
    error.assign(errno, std::generic_category());
  if (error) setting.reject(concat("is no folder that can be written to: ", error.message()));
  return setting.value;
}

}  // namespace rollcall::detail
