#pragma once

#include <functional>
#include <map>
#include <memory>

#include "membership/events.h"
#include "rpc/transports/dialer.h"
#include "rpc/transports/rpc_connection.h"

namespace rollcall::detail {

/// Sends the membership machine's pings, and keeps the control connections that they travel on. It decides
/// nothing: it has no timeouts and never tries again. For the loop's thread.
class Pinger final : private kj::TaskSet::ErrorHandler {
 public:
  /// `report` gets each outcome in a turn of its own, so it may call any member. `on_handlers` gets a peer's
  /// word on whether its handlers are blocked.
  Pinger(const Dialer& dialer, std::function<void(const Event&)> report,
         std::function<void(int rank, bool are_blocked)> on_handlers);

  void send(const effect::SendPing& request);
  void drop(const effect::DropPing& request);
  void disconnect(int rank) { peers_.erase(rank); }

  /// The worker, over the connection on which it last answered. Without one, its calls fail.
  wire::Worker::Client client(int rank);

 private:
  using SharedConnection = std::shared_ptr<RpcConnection>;

  struct OpenPing {
    SharedConnection connection;  // Null while it is being dialled.
    kj::Promise<void> running = nullptr;
  };
  struct Peer {
    SharedConnection connection;
    kj::Promise<void> awaiting_close = nullptr;
    std::map<std::uint64_t, OpenPing> pings;
  };

  OpenPing* find(int rank, std::uint64_t id);
  void on_answer(const event::PingAnswered& answered, bool has_blocked_handlers);
  void on_failure(int rank, std::uint64_t id, int error_number, const Error& error);
  void on_close(int rank, const std::weak_ptr<RpcConnection>& closed);
  void taskFailed(kj::Exception&& exception) override;

  const Dialer& dialer_;
  const std::function<void(const Event&)> report_;
  const std::function<void(int, bool)> on_handlers_;
  std::map<int, Peer> peers_;

  // A promise must not be destroyed by its own continuation, so the members above run from here, a turn
  // later.
  kj::TaskSet later_{*this};
};

}  // namespace rollcall::detail
