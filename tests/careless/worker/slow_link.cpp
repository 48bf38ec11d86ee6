#include <fstream>
#include <iostream>
#include <latch>

#include "scenario.h"

namespace careless {
namespace {

std::size_t bytes_received_on_eth0() {
  std::ifstream interfaces("/proc/net/dev");
  std::size_t bytes = 0;
  for (std::string word; interfaces >> word;) {
    if (word == "eth0:" && interfaces >> bytes) return bytes;
  }
  throw std::runtime_error("there is no eth0");
}

// Rank 0 queues more results than its link can carry in half a minute. Rank 1 cancels them, and asks for
// another.
const Scenario kCancelledResults("cancelled_results", [] {
  constexpr int kCalls = 30;
  constexpr std::size_t kCancelledSize = 32 * kMiB;
  constexpr std::size_t kWantedSize = 2 * kMiB;
  constexpr rc::Function<rc::Buffer<char>()> kCancelled{"cancelled"};
  constexpr rc::Function<std::vector<char>()> kWanted{"wanted"};
  std::latch produced(kCalls);
  rc::serve(kCancelled, [&, result = rc::Buffer<char>::copy_of(std::vector<char>(kCancelledSize, 'x'))] {
    produced.count_down();
    return result;
  });
  rc::serve(kWanted, [] { return std::vector<char>(kWantedSize, 'y'); });
  rc::init_rpc();
  if (rc::rank() == 0) {
    produced.wait();
    rc::barrier();
    return rc::shutdown();
  }
  std::vector<rc::Future<rc::Buffer<char>>> calls(kCalls);
  for (auto& call : calls) call = rc::rpc_async(0, kCancelled);
  rc::barrier();
  for (const auto& call : calls) call.cancel();
  const std::size_t before = bytes_received_on_eth0();
  require(before < kCalls * kCancelledSize / 2, "the link is too fast for this test");
  require(rc::rpc_sync(0, kWanted) == std::vector<char>(kWantedSize, 'y'), "the next result");
  const bool is_capnp = rc::transport_to(0) == "capnp";
  rc::shutdown();  // Whatever is still to be sent arrives before this returns.

  // What was in the kernel's buffers must still arrive, but that is much less than one result. Cap'n Proto
  // has also taken one piece of each result, of a mebibyte, and cannot give it back.
  const std::size_t allowed = kCancelledSize + (is_capnp ? kCalls * kMiB : 0);
  const std::size_t after = bytes_received_on_eth0() - before;
  std::cout << after / kMiB << " MiB arrived after the cancellation" << std::endl;
  require(after >= kWantedSize && after < allowed, "the bytes on the link");
});

}  // namespace
}  // namespace careless
