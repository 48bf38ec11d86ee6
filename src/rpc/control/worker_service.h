#pragma once

#include <rollcall/stats.h>

#include <functional>
#include <memory>
#include <string>

#include "rpc/calls/dispatcher.h"
#include "rpc/control/membership_driver.h"
#include "rpc/transports/capnp_transport.h"
#include "rpc/transports/connection_settings.h"

namespace rollcall::detail {

/// The parts of a worker that its port needs. For the loop's thread.
struct ServerContext {
  std::shared_ptr<Loop> loop;
  const ConnectionSettings& settings;
  const Dialer& dialer;
  Dispatcher& dispatcher;
  MembershipDriver& membership;
  std::function<Stats()> stats;

  /// Whether a handler had been waiting for another worker when the links were last looked at.
  const bool& has_blocked_handlers;
};

/// One client of the port. The service shares it with the connection, which may end before a method that has
/// been queued runs.
struct ClientState {
  ProcessId process;  ///< Its rank is -1 for a stock client.
  bool has_proved_token = false;
  std::shared_ptr<CapnpCallee> callee{};
  RpcConnection* connection = nullptr;  ///< Null once it has ended.
  TimePoint last_ping = kNever;
};

/// The Worker interface of schema/worker.capnp, for one client. `offer_socket` returns the name of the Unix
/// socket for shared-memory lanes.
wire::Worker::Client make_worker_service(const ServerContext& context, std::shared_ptr<ClientState> client,
                                         std::function<std::string()> offer_socket);

}  // namespace rollcall::detail
