#include "base/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <array>

#include "base/log.h"

namespace rollcall::detail {

constinit std::atomic<std::uint32_t> fork_depth{0};

namespace {

// One bit for each descriptor that Linux allows by default. It takes no lock, so a child can always read it.
constexpr int kMostDescriptors = 1 << 20;
constinit std::array<std::atomic<std::uint64_t>, kMostDescriptors / 64> own_descriptors{};
constinit std::atomic<int> own_descriptor_count{0};
constinit std::atomic<int> highest_descriptor{-1};
constinit std::atomic<bool> keeps_all{false};
constinit std::atomic<std::uint64_t> fork_steps{0};

std::uint64_t bit_of(int fd) { return std::uint64_t{1} << fd % 64; }

void leave_the_parents_job() {
  ++fork_depth;
  if (keeps_all) return;
  for (int fd = highest_descriptor.exchange(-1); fd >= 0; --fd) {
    if ((own_descriptors[fd / 64].fetch_and(~bit_of(fd)) & bit_of(fd)) != 0) ::close(fd);
  }
  own_descriptor_count = 0;
}

[[gnu::constructor(101)]] void watch_for_forks() {
  // Before and after, because another thread may take note of the count in between.
  const auto count_step = [] { ++fork_steps; };
  ::pthread_atfork(count_step, count_step, leave_the_parents_job);
}

}  // namespace

Error inherited_error(std::string_view what, ErrorCode code) {
  return {code, concat(what,
                       " belongs to the process that this one was forked from; a child is in no job "
                       "until it calls init_rpc")};
}

void end_forked_task() {
  log_error("a child of fork() returned from a handler or continuation, and ends here; call _exit() or exec");
  ::_exit(1);
}

std::uint64_t count_forks() { return fork_steps; }

void close_on_fork(int fd) {
  if (fd < 0 || fd >= kMostDescriptors) return;
  for (int highest = highest_descriptor; highest < fd;) highest_descriptor.compare_exchange_weak(highest, fd);
  own_descriptors[fd / 64] |= bit_of(fd);
  ++own_descriptor_count;
}

void keep_on_fork(int fd) {
  if (fd < 0 || fd >= kMostDescriptors) return;
  own_descriptors[fd / 64] &= ~bit_of(fd);
  --own_descriptor_count;
}

void keep_all_on_fork() { keeps_all = true; }

int count_own_descriptors() { return own_descriptor_count; }
int highest_own_descriptor() { return highest_descriptor; }

}  // namespace rollcall::detail
