// Shared buffers whose owner or holder dies or forks.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>

#include "scenario.h"

namespace careless {
namespace {

using Numbers = rc::Buffer<int>;

constexpr rc::Function<Numbers(int)> kMake{"make"};
constexpr rc::Function<void()> kDieNow{"die_now"};

Numbers shared_numbers(int value) {
  Numbers numbers = Numbers::shared(kMiB / sizeof(int));
  std::ranges::fill(numbers, value);
  return numbers;
}

bool all_are(const Numbers& numbers, int value) {
  return !numbers.empty() && std::ranges::all_of(numbers, [value](int each) { return each == value; });
}

// The parent drops its copy and has more made, which would take the same pages if they counted as free.
void check_in_a_child(const std::function<Numbers(int)>& make) {
  Numbers numbers = make(1);
  std::array<int, 2> go{};
  require(::pipe(go.data()) == 0, "a pipe");
  const pid_t child = ::fork();
  if (child == 0) {
    char byte = 0;
    require(::read(go[0], &byte, 1) == 1 && all_are(numbers, 1), "the child's buffer");
    numbers = {};
    require(all_are(shared_numbers(9), 9), "a buffer of the child's own");
    ::_exit(0);
  }
  numbers = {};
  for (int value = 2; value < 6; ++value) require(all_are(make(value), value), "a later buffer");
  int status = -1;
  require(::write(go[1], "", 1) == 1 && ::waitpid(child, &status, 0) == child && status == 0,
          "the child's status");
}

const Scenario kForkWithShared("fork_with_shared", [] {
  rc::serve(kMake, shared_numbers);
  rc::init_rpc();
  if (rc::rank() == 0) {
    check_in_a_child(shared_numbers);
    check_in_a_child([](int value) { return rc::rpc_sync(1, kMake, value); });
  }
  rc::shutdown();
});

const Scenario kSharedOutlivesTheDead("shared_outlives_the_dead", [] {
  Numbers weights = shared_numbers(5);
  rc::serve(kMake, [&](int) { return weights; });
  rc::serve(kDieNow, [] { ::raise(SIGKILL); });
  rc::init_rpc();
  Numbers held = rc::rank() != 2 ? rc::rpc_sync(2, kMake, 0) : Numbers();
  if (rc::rank() == 1) std::ranges::fill(held, -1);
  rc::barrier();
  if (rc::rank() == 0) {
    require_error(rc::ErrorCode::worker_lost, "killing the holder", [] { rc::rpc_sync(1, kDieNow); });
    require(all_are(rc::rpc_sync(2, kMake, 0), 5), "the owner's buffer");
    require_error(rc::ErrorCode::worker_lost, "killing the owner", [] { rc::rpc_sync(2, kDieNow); });
    require(all_are(held, 5), "the buffer of a dead owner");
    std::cout << "the tensor is intact" << std::endl;
  }
  rc::shutdown({.allow_lost = true});
});

}  // namespace
}  // namespace careless
