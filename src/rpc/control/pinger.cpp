#include "rpc/control/pinger.h"

#include <algorithm>

#include "base/log.h"
#include "rpc/control/ping_wire.h"

namespace rollcall::detail {
namespace {

PingFailure classify_end(const RpcConnection& connection) {
  return connection.closed_in_order() ? PingFailure::closed : PingFailure::broken;
}

PingFailure classify_dial_failure(int number, const Error& error) {
  if (error.code() == ErrorCode::unauthenticated) return PingFailure::other_token;
  if (error.code() != ErrorCode::unavailable) return PingFailure::replaced;
  switch (number) {
    case ECONNREFUSED:
      return PingFailure::refused;
    case 0:  // The connection ended in Cap'n Proto's hands, or some other program answered.
    case ECONNRESET:
    case EPIPE:
      return PingFailure::reset;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:
    case EADDRNOTAVAIL:
      return PingFailure::no_resources;
    default:
      return PingFailure::no_route;
  }
}

}  // namespace

Pinger::Pinger(const Dialer& dialer, std::function<void(const Event&)> report,
               std::function<void(int, bool)> on_handlers)
    : dialer_(dialer), report_(std::move(report)), on_handlers_(std::move(on_handlers)) {}

void Pinger::send(const effect::SendPing& request) {
  const int rank = request.target.worker.rank;
  const std::uint64_t id = request.id;
  Peer& peer = peers_[rank];
  OpenPing& open = peer.pings[id];
  kj::Promise<void> connected = kj::READY_NOW;
  if (peer.connection && !request.on_new_connection) {
    open.connection = peer.connection;
  } else {
    connected = dialer_.dial(request.target, Purpose::control).then([&open](kj::Own<AsyncSocket> socket) {
      open.connection = std::make_shared<RpcConnection>(kj::mv(socket));
    });
  }
  auto exchange = [this, &open, rank, id, ping = request.ping] {
    auto call = open.connection->worker().pingRequest();
    write_ping(call, ping);
    return call.send().then([this, rank, id](auto&& answer) {
      later_.add(kj::evalLater(
          [this, answered = event::PingAnswered{rank, id, read_ping_answer(answer)},
           are_blocked = answer.getHasBlockedHandlers()] { on_answer(answered, are_blocked); }));
    });
  };
  open.running = connected.then(kj::mv(exchange)).eagerlyEvaluate([this, rank, id](kj::Exception&& failure) {
    later_.add(kj::evalLater([this, rank, id, number = error_number(failure), error = to_error(failure)] {
      on_failure(rank, id, number, error);
    }));
  });
}

void Pinger::drop(const effect::DropPing& request) {
  if (find(request.rank, request.id) != nullptr) peers_[request.rank].pings.erase(request.id);
}

wire::Worker::Client Pinger::client(int rank) {
  const auto found = peers_.find(rank);
  if (found != peers_.end() && found->second.connection) return found->second.connection->worker();
  return to_kj(Error(ErrorCode::unavailable, "the connection closed"));
}

Pinger::OpenPing* Pinger::find(int rank, std::uint64_t id) {
  const auto peer = peers_.find(rank);
  if (peer == peers_.end()) return nullptr;
  const auto ping = peer->second.pings.find(id);
  return ping == peer->second.pings.end() ? nullptr : &ping->second;
}

void Pinger::on_answer(const event::PingAnswered& answered, bool has_blocked_handlers) {
  const int rank = answered.rank;
  const OpenPing* const open = find(rank, answered.id);
  if (open == nullptr) return;
  Peer& peer = peers_[rank];
  // Each time, since a close that came while the ping was open has been passed over.
  peer.awaiting_close = open->connection->when_closed()
                            .then([this, rank, closed = std::weak_ptr(open->connection)] {
                              later_.add(kj::evalLater([this, rank, closed] { on_close(rank, closed); }));
                            })
                            .eagerlyEvaluate(nullptr);
  const SharedConnection previous = std::exchange(peer.connection, open->connection);
  peer.pings.clear();
  on_handlers_(rank, has_blocked_handlers);
  report_(answered);
}

void Pinger::on_failure(int rank, std::uint64_t id, int error_number, const Error& error) {
  const OpenPing* const open = find(rank, id);
  if (open == nullptr) return;
  Peer& peer = peers_[rank];
  const bool had_worked = open->connection && open->connection == peer.connection;
  const PingFailure cause =
      had_worked ? classify_end(*open->connection) : classify_dial_failure(error_number, error);
  peer.pings.erase(id);
  if (had_worked) {
    peer.awaiting_close = nullptr;
    peer.connection.reset();
  }
  report_(event::PingFailed{rank, id, cause, error.what()});
}

void Pinger::on_close(int rank, const std::weak_ptr<RpcConnection>& closed) {
  const auto found = peers_.find(rank);
  if (found == peers_.end() || !found->second.connection || found->second.connection != closed.lock()) return;
  Peer& peer = found->second;
  // A ping on that connection reports the end itself.
  if (std::ranges::any_of(peer.pings,
                          [&](const auto& ping) { return ping.second.connection == peer.connection; }))
    return;
  const PingFailure cause = classify_end(*peer.connection);
  peer.awaiting_close = nullptr;
  peer.connection.reset();
  report_(event::PingFailed{rank, 0, cause, "the connection closed"});
}

void Pinger::taskFailed(kj::Exception&& exception) {
  log_error("could not act on a ping: ", exception.getDescription().cStr());
}

}  // namespace rollcall::detail
