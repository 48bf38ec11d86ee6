#pragma once

#include <map>
#include <memory>
#include <string>

#include "membership/events.h"
#include "net/connect_race.h"
#include "rpc/transports/descriptor_keeper.h"

namespace rollcall::detail {

/// What a client names as its job. With the callee's rank in it, or in an elastic job its nonce, a stale
/// address cannot reach the wrong process.
std::string job_name(const std::string& generation, int rank, std::uint64_t nonce);

/// Opens this worker's connections to others, handshake included. For the loop's thread. It sets no time
/// limit.
struct Dialer {
  using Dialled = DialledSocket;

  /// Takes whichever of the target's addresses passes the handshake first, and from then on only that one. A
  /// host name is looked up on another thread.
  Dialled dial(const PingTarget& target, Purpose purpose) const;
  Dialled dial(const Address& address, const PingTarget& target, Purpose purpose) const;

  Loop& loop;
  DescriptorKeeper& descriptors;
  Credentials credentials;
  Duration unreachable_timeout;
  ProcessId self;
  std::uint64_t nonce;       ///< 0 unless this process is elastic.
  std::string generation{};  ///< The one that this worker's port answers to.

  /// For each worker that offers several addresses, the one that has worked. Copies share it.
  std::shared_ptr<std::map<std::string, std::string>> chosen_hosts =
      std::make_shared<std::map<std::string, std::string>>();
};

}  // namespace rollcall::detail
