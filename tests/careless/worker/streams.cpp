// Streams whose other end dies, and whose process forks.
#include <rollcall/stream.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "scenario.h"

namespace careless {
namespace {

constexpr rc::Function<rc::Stream<int>()> kNumbers{"numbers"};
constexpr rc::Function<void()> kDie{"die"};

const Scenario kProducerIsKilled("producer_is_killed", [] {
  const rc::Channel<int> channel;
  for (int i = 0; i < 100; ++i) channel.push(i);
  rc::serve(kNumbers, [&] { return channel.stream(); });
  rc::serve(kDie, [] { ::raise(SIGKILL); });
  rc::init_rpc();
  if (rc::rank() == 0) {
    const rc::Stream<int> stream = rc::rpc_sync(1, kNumbers);
    require(stream.next().get() == 0, "the first item");
    require_error(rc::ErrorCode::worker_lost, "the kill", [] { rc::rpc_sync(1, kDie); });
    int expected = 1;
    require_error(rc::ErrorCode::worker_lost, "the stream", [&] {
      for (const int item : stream) require(item == expected++, "an item");
    });
    require(expected == 100, "the number of items");
    std::cout << "the stream has ended with the loss" << std::endl;
  }
  rc::shutdown({.allow_lost = true});
});

const Scenario kConsumerIsKilled("consumer_is_killed", [] {
  const rc::Channel<int> channel;
  rc::serve(kNumbers, [&] { return channel.stream(); });
  rc::init_rpc();
  if (rc::rank() == 1) {
    const rc::Stream<int> stream = rc::rpc_sync(0, kNumbers);
    stream.next().get();
    ::raise(SIGKILL);
  }
  while (channel.push(1)) {
  }
  std::cout << "the producer has stopped" << std::endl;
  rc::shutdown({.allow_lost = true});
});

const Scenario kForkWithStreams("fork_with_streams", [] {
  std::optional<rc::Channel<int>> channel(std::in_place);
  rc::serve(kNumbers, [&] { return channel->stream(); });
  rc::init_rpc();
  rc::Stream<int> stream = rc::rpc_sync(1 - rc::rank(), kNumbers);
  rc::Future<std::optional<int>> first = stream.next();
  rc::barrier();
  const pid_t child = ::fork();
  if (child == 0) {
    require_error(rc::ErrorCode::not_initialized, "next()", [&] { stream.next(); });
    require_error(rc::ErrorCode::not_initialized, "a pending next()", [&] { first.get(); });
    require_error(rc::ErrorCode::not_initialized, "push()", [&] { channel->push(-1); });
    stream.cancel();
    stream = {};
    channel.reset();
    ::_exit(0);
  }
  int status = -1;
  require(::waitpid(child, &status, 0) == child && status == 0, "the child's status");
  rc::barrier();
  channel->push(7);
  channel->close();
  require(first.get() == 7 && !stream.next().get(), "the parent's stream");
  rc::shutdown();
});

}  // namespace
}  // namespace careless
