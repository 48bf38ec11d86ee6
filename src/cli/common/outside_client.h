#pragma once

#include <rollcall/worker_info.h>

#include <functional>
#include <string>
#include <vector>

#include "net/loop.h"
#include "rpc/transports/rpc_connection.h"

namespace rollcall::detail {

/// How to reach a job.
struct Access {
  Credentials credentials;
  Duration timeout;
};

/// Where a worker may be reached, best first. Blocks to look names up. Throws `unavailable` if there is no
/// address.
std::vector<Address> addresses_of(const WorkerInfo& worker, const std::string& other_ips);

/// Talks to workers as any Cap'n Proto client from outside the job would. For its loop's thread.
class OutsideClient {
 public:
  using Conversation = std::function<kj::Promise<void>(wire::Worker::Client&)>;

  /// Runs the promise that `start` makes on a loop of its own, and waits for it. Throws its failure.
  static void run(const Access& access, const std::function<kj::Promise<void>(OutsideClient&)>& start);

  OutsideClient(Loop& loop, const Access& access) : loop_(loop), access_(access) {}

  /// Connects, proves the token and holds the conversation, all within the access's timeout.
  kj::Promise<void> talk(const std::vector<Address>& addresses, Conversation conversation);

 private:
  kj::Promise<kj::Own<AsyncSocket>> connect(const std::vector<Address>& addresses);
  kj::Promise<void> prove_token(wire::Worker::Client& worker);

  Loop& loop_;
  const Access& access_;
};

}  // namespace rollcall::detail
