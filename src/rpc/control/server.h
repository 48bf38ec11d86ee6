#pragma once

#include <memory>
#include <set>
#include <string>

#include "rpc/agent/config.h"
#include "rpc/agent/reporter.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/control/watcher.h"

namespace rollcall::detail {

/// What the control plane knows of its worker. For the loop's thread.
struct ControlState {
  std::shared_ptr<Loop> loop;
  const Config& config;
  Dispatcher& dispatcher;
  Losses& losses;
  const Reporter& reporter;
  Dialer dialer;

  /// Null until the table has come.
  std::shared_ptr<const Roster> roster{};

  /// Null until then, and again after the last barrier.
  kj::Own<Watcher> watcher{};

  /// Whether a handler had been waiting for another worker when the links were last looked at.
  bool has_blocked_handlers = false;
};

/// A worker's port. The first byte of a connection tells a stock Cap'n Proto client from a worker, whose
/// handshake then asks for a control connection or a lane. For the loop's thread.
class ControlServer final : private kj::TaskSet::ErrorHandler {
 public:
  ControlServer(ControlState& state, Fd listener);

  /// Closes the connections on which workers only ping, and have not for that long. They connect again if
  /// they still care. Those that this worker always watches keep theirs.
  void close_quiet_watches(Duration silence);

 private:
  class Visit;
  struct Served;

  void listen(Fd listener, bool is_local);
  kj::Promise<void> serve(kj::Own<AsyncSocket> socket, bool is_local);
  kj::Promise<void> serve_worker(kj::Own<AsyncSocket> socket, bool is_local, Duration time_left);
  kj::Promise<void> serve_rpc(kj::Own<AsyncSocket> socket, int rank, Duration time_left);
  void admit(const Greeting& greeting, bool is_local) const;
  const std::string& local_socket_name();
  void taskFailed(kj::Exception&& exception) override;

  ControlState& state_;
  std::string local_socket_name_;  // Empty until a peer asks for shared memory.
  std::set<Served*> served_;
  kj::TaskSet tasks_{*this};
};

}  // namespace rollcall::detail
