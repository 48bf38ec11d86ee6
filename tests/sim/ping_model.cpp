#include "world.h"

namespace rollcall::sim {

void PingModel::send(const effect::SendPing& ping) {
  const int rank = ping.target.worker.rank;
  Peer& peer = peers_[rank];
  const bool is_new = peer.server == nullptr || ping.on_new_connection;
  owner_.world.time.trace(owner_.name(), " pings rank ", rank, " (#", ping.id, is_new ? ", dialling" : "",
                          ping.ping.suspicions.empty() ? "" : ", with suspects", ')');
  // A new connection is known by the id of the ping that dialled it.
  peer.pings[ping.id] = is_new ? ping.id : peer.connection;
  if (is_new) return dial(ping);
  deliver(ping, *peer.server, false);
}

void PingModel::dial(const effect::SendPing& ping) {
  World& world = owner_.world;
  if (owner_.descriptor_shortages > 0) return fail(ping, owner_.host, PingFailure::no_resources);
  Process* const listener = world.listener_at(ping.target.worker.port);
  const int host = listener != nullptr ? listener->host : ping.target.worker.port - 1000;
  const auto accept = [this, &world, ping, listener, host] {
    if (listener == nullptr || listener->has_ended || world.network.rejects(owner_.host, host)) {
      return fail(ping, host, PingFailure::refused);
    }
    world.network.send(
        host, owner_.host,
        [this, ping, listener] { owner_.run([=, this] { deliver(ping, *listener, true); }); }, 1s);
  };
  world.network.send(owner_.host, host, accept, 1s);
}

void PingModel::deliver(const effect::SendPing& ping, Process& server, bool is_new) {
  World& world = owner_.world;
  const int rank = ping.target.worker.rank;
  if (!peers_.contains(rank) || !peers_[rank].pings.contains(ping.id)) return;
  const std::uint64_t connection = peers_[rank].pings[ping.id];
  const auto take_answer = [this, &server, rank, id = ping.id, connection](const PingAnswer& answer) {
    if (!peers_.contains(rank) || !peers_[rank].pings.contains(id)) return;
    peers_[rank] = {&server, connection, {}};
    owner_.world.time.trace(owner_.name(), " hears rank ", rank, " (#", id, ')');
    owner_.step(event::PingAnswered{rank, id, answer});
    if (server.has_ended) end_connections_to(&server, true);
  };
  const auto serve = [this, &world, &server, ping, is_new, take_answer, sender = owner_.id] {
    if (is_new && server.self.token_tag != owner_.self.token_tag)
      return fail(ping, server.host, PingFailure::other_token);
    const bool is_target = server.self.is_elastic
                               ? server.self.nonce == ping.target.nonce
                               : ping.target.nonce == 0 && server.rank() == ping.target.worker.rank;
    if (is_new && (server.generation != ping.target.generation || !is_target)) {
      return fail(ping, server.host, PingFailure::replaced);
    }
    server.step(event::PingReceived{0, sender, ping.ping});
    world.network.send(server.host, owner_.host, [this, take_answer, answer = server.last_answer] {
      owner_.run([=] { take_answer(answer); });
    });
  };
  world.network.send(owner_.host, server.host, [=, this, &world, &server] {
    if (world.network.rejects(owner_.host, server.host) || (is_new && server.has_ended)) {
      if (is_new) return fail(ping, server.host, PingFailure::reset);
      return owner_.run([=, this] { end_connection(rank, connection, false); });
    }
    // A process without descriptors leaves new connections in its backlog.
    if (is_new && server.descriptor_shortages > 0)
      return owner_.run_after(100ms, [=, this, &server] { deliver(ping, server, true); });
    server.run(serve);
  });
}

void PingModel::fail(const effect::SendPing& ping, int from_host, PingFailure cause) {
  const auto report = [this, rank = ping.target.worker.rank, id = ping.id, cause] {
    if (!peers_.contains(rank) || peers_[rank].pings.erase(id) == 0) return;
    owner_.world.time.trace(owner_.name(), " fails to ping rank ", rank, " (#", id, ", cause ",
                            static_cast<int>(cause), ')');
    owner_.step(event::PingFailed{rank, id, cause, "simulated"});
  };
  owner_.world.network.send(from_host, owner_.host, [this, report] { owner_.run(report); });
}

void PingModel::end_connections_to(const Process* server, bool in_order) {
  for (const auto& [rank, peer] : peers_) {
    if (peer.server == nullptr || (server != nullptr && peer.server != server)) continue;
    const auto notice = [this, rank = rank, connection = peer.connection, in_order] {
      end_connection(rank, connection, in_order);
    };
    owner_.world.network.send(peer.server->host, owner_.host, [this, notice] { owner_.run(notice); });
  }
}

void PingModel::end_connection(int rank, std::uint64_t connection, bool in_order) {
  if (!peers_.contains(rank) || peers_[rank].connection != connection) return;
  Peer& peer = peers_[rank];
  const auto on_it =
      std::ranges::find_if(peer.pings, [&](const auto& ping) { return ping.second == connection; });
  const std::uint64_t id = on_it != peer.pings.end() ? on_it->first : 0;
  peer.pings.erase(id);
  peer.server = nullptr;
  peer.connection = 0;
  owner_.world.time.trace(owner_.name(), " loses its connection to rank ", rank,
                          in_order ? ", in order" : "");
  owner_.step(event::PingFailed{rank, id, in_order ? PingFailure::closed : PingFailure::broken, "simulated"});
}

}  // namespace rollcall::sim
