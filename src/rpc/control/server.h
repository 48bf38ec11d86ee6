#pragma once

#include <memory>
#include <set>
#include <string>

#include "rpc/control/worker_service.h"

namespace rollcall::detail {

/// A worker's port. The first byte of a connection tells a stock Cap'n Proto client from a worker, whose
/// handshake then asks for a control connection or a lane. For the loop's thread.
class ControlServer final : private kj::TaskSet::ErrorHandler {
 public:
  ControlServer(ServerContext context, Fd listener);

  /// Closes the connections on which workers only ping, and have not for that long. They connect again if
  /// they still care. Those that this worker always watches keep theirs.
  void close_quiet_connections(Duration silence);

 private:
  struct Served;

  void listen(Fd listener, bool is_local);
  kj::Promise<void> serve(kj::Own<AsyncSocket> socket, bool is_local);
  kj::Promise<void> serve_worker(kj::Own<AsyncSocket> socket, bool is_local, Duration time_left);
  kj::Promise<void> serve_rpc(kj::Own<AsyncSocket> socket, ProcessId client, Duration time_left);
  void admit(const Greeting& greeting, bool is_local) const;
  const std::string& local_socket_name();
  void taskFailed(kj::Exception&& exception) override;

  const ServerContext context_;
  std::string local_socket_name_;  // Empty until a peer asks for shared memory.
  std::set<Served*> served_;
  kj::TaskSet tasks_{*this};
};

}  // namespace rollcall::detail
