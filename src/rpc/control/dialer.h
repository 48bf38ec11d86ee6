#pragma once

#include <rollcall/worker_info.h>

#include <string>

#include "net/async_socket.h"
#include "rpc/control/descriptor_keeper.h"

namespace rollcall::detail {

/// What a client names as its job. With the callee's rank in it, a wrong address cannot reach the wrong
/// worker.
std::string job_name(const std::string& generation, int callee_rank);

/// Opens this worker's connections to others, handshake included. For the loop's thread. It sets no time
/// limit.
struct Dialer {
  using Dialled = kj::Promise<kj::Own<AsyncSocket>>;

  /// A host name is looked up on another thread.
  Dialled dial(const WorkerInfo& worker, Purpose purpose) const;
  Dialled dial(const Address& address, int rank, Purpose purpose) const;

  Loop& loop;
  DescriptorKeeper& descriptors;
  std::string token;
  int own_rank;
  std::string generation{};
};

}  // namespace rollcall::detail
