#include "rpc/control/server.h"

#include "base/log.h"
#include "rpc/transports/transports.h"

namespace rollcall::detail {
namespace {

// A lane needs one more descriptor for a moment, for its shared memory.
constexpr int kSpareForAccepting = 1;

}  // namespace

struct ControlServer::Served {
  explicit Served(ControlServer& owner) : server(owner) { server.served_.insert(this); }
  ~Served() noexcept {
    server.served_.erase(this);
    client->connection = nullptr;
    if (client->callee) client->callee->close();
  }

  // Without a token, a first well-formed message is all the handshake that a stock client needs.
  bool is_admitted() const { return client->has_proved_token && connection->has_received_message(); }

  ControlServer& server;
  std::shared_ptr<ClientState> client = std::make_shared<ClientState>();
  kj::Own<RpcConnection> connection;
  kj::PromiseFulfillerPair<void> closing = kj::newPromiseAndFulfiller<void>();
};

void ControlServer::close_quiet_connections(Duration silence) {
  const TimePoint now = Clock::now();
  for (Served* const served : served_) {
    const ClientState& client = *served->client;
    if (client.callee || client.last_ping == kNever || now - client.last_ping < silence) continue;
    if (!context_.membership.always_watches(client.process.rank)) served->closing.fulfiller->fulfill();
  }
}

ControlServer::ControlServer(ServerContext context, Fd listener) : context_(std::move(context)) {
  listen(std::move(listener), false);
}

void ControlServer::listen(Fd listener, bool is_local) {
  tasks_.add(accept_forever(
      *context_.loop, std::move(listener),
      [this, is_local](kj::Own<AsyncSocket> socket) { tasks_.add(serve(kj::mv(socket), is_local)); },
      [this] { return context_.dialer.descriptors.make_room(kSpareForAccepting); }));
}

const std::string& ControlServer::local_socket_name() {
  if (local_socket_name_.empty()) {
    std::string name = concat("rollcall-lane-", to_hex(random_bytes(kNonceSize)));
    listen(listen_on(unix_address(name)), true);
    local_socket_name_ = std::move(name);
  }
  return local_socket_name_;
}

kj::Promise<void> ControlServer::serve(kj::Own<AsyncSocket> socket, bool is_local) {
  const Duration limit = context_.settings.handshake.time;
  auto first_byte =
      context_.loop->within(limit, "a handshake", socket->await_client(context_.settings.credentials));
  return first_byte.then(
      [this, socket = kj::mv(socket), is_local, deadline = deadline_after(limit)](char first) mutable {
        if (first == kHandshakeMagic[0] || is_local) {
          return serve_worker(kj::mv(socket), is_local, timeout_until(deadline));
        }
        return serve_rpc(kj::mv(socket), ProcessId(), timeout_until(deadline));
      });
}

void ControlServer::admit(const Greeting& greeting, bool is_local) const {
  const Dialer& own = context_.dialer;
  if (own.generation.empty() || greeting.job != job_name(own.generation, own.self.rank, own.nonce) ||
      greeting.rank < 0 || greeting.purpose == Purpose::store) {
    throw Error(ErrorCode::join_conflict, "the port belongs to another job, or to another worker");
  }
  const std::shared_ptr<const View>& view = context_.membership.view();
  const bool is_member = view && view->roster->has_rank(greeting.rank);
  if (greeting.purpose == Purpose::lane ? !is_member : is_local || greeting.purpose != Purpose::control) {
    throw Error(ErrorCode::unavailable, "the worker does not offer such a connection");
  }
  // A lost process may still ping, which is how it learns that it is lost.
  if (greeting.purpose == Purpose::lane &&
      (view->is_lost(greeting.rank) || view->incarnation(greeting.rank) != greeting.incarnation)) {
    throw Error(ErrorCode::worker_lost, "the worker has given this one up for lost");
  }
}

kj::Promise<void> ControlServer::serve_worker(kj::Own<AsyncSocket> socket, bool is_local,
                                              Duration time_left) {
  auto handshake = kj::heap(Handshake::server(
      context_.settings.credentials,
      [this, is_local](const Greeting& greeting) { admit(greeting, is_local); },
      context_.settings.handshake.bytes));
  auto shaken = context_.loop->within(time_left, "a handshake", socket->shake_hands(*handshake));
  return shaken.then([this, socket = kj::mv(socket), handshake = kj::mv(handshake), is_local]() mutable {
    const Greeting& greeting = handshake->greeting();
    socket->break_when_unreachable(context_.settings.unreachable_timeout());
    if (greeting.purpose == Purpose::control)
      return serve_rpc(kj::mv(socket), {greeting.rank, greeting.incarnation}, forever);
    return catch_errors([&]() -> kj::Promise<void> {
      open_serving_lane(is_local ? offer_shm_stream(socket->release(), context_.settings.single_copy)
                                 : make_tcp_stream(socket->release()),
                        context_.dispatcher, (*context_.membership.view()->roster)[greeting.rank],
                        greeting.incarnation);
      return kj::READY_NOW;
    });
  });
}

kj::Promise<void> ControlServer::serve_rpc(kj::Own<AsyncSocket> socket, ProcessId process,
                                           Duration time_left) {
  auto served = kj::heap<Served>(*this);
  served->client->process = process;
  served->client->has_proved_token = process.rank >= 0 || context_.settings.credentials.token.empty();
  std::optional<RpcConnection::PreAuthLimit> limit;
  if (process.rank < 0) {
    limit = {context_.settings.handshake.bytes,
             [&self = *served] { return self.connection.get() != nullptr && self.is_admitted(); }};
  }
  served->connection = kj::heap<RpcConnection>(
      kj::mv(socket), make_worker_service(context_, served->client, [this] { return local_socket_name(); }),
      std::move(limit));
  served->client->connection = served->connection.get();
  kj::Promise<void> ended = served->connection->when_closed().exclusiveJoin(kj::mv(served->closing.promise));
  if (has_limit(time_left)) {
    ended =
        ended.exclusiveJoin(context_.loop->sleep(time_left).then([&self = *served]() -> kj::Promise<void> {
          if (self.is_admitted()) return kj::NEVER_DONE;
          return kj::READY_NOW;
        }));
  }
  return ended.attach(kj::mv(served));
}

void ControlServer::taskFailed(kj::Exception&& exception) {
  log_debug("closed a connection: ", exception.getDescription().cStr());
}

}  // namespace rollcall::detail
