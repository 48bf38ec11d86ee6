#include "rpc/control/server.h"

#include "base/log.h"
#include "net/message.h"
#include "rpc/control/stats_wire.h"
#include "rpc/job/records.h"
#include "rpc/job/wire.h"
#include "rpc/transports/capnp_transport.h"
#include "rpc/transports/transports.h"

namespace rollcall::detail {
namespace {

// A lane needs one more for a moment, for its shared memory.
constexpr int kSpareForAccepting = 1;

[[noreturn]] void refuse(ErrorCode code, const std::string& reason) {
  kj::throwFatalException(to_kj(Error(code, concat(to_string(code), ": ", reason))));
}

}  // namespace

// The Worker interface as one connection sees it.
class ControlServer::Visit final : public wire::Worker::Server {
 public:
  // Shared with the connection, which may end before a method that has been queued runs.
  struct Standing {
    bool has_proved_token = false;
    std::shared_ptr<CapnpCallee> callee;
    RpcConnection* connection = nullptr;  // Null once it has ended.
    TimePoint last_ping = kNever;
  };

  Visit(ControlServer& server, int rank, std::shared_ptr<Standing> standing)
      : server_(server), state_(server.state_), rank_(rank), standing_(std::move(standing)) {}

 private:
  kj::Promise<void> hello(HelloContext context) override {
    const auto params = context.getParams();
    auto results = context.getResults();
    const std::string& token = state_.dialer.token;
    if (!standing_->has_proved_token) {
      if (!params.hasProof()) {
        results.setChallenge(as_data(challenge_ = random_bytes(kNonceSize)));
        return kj::READY_NOW;
      }
      const std::string transcript = concat(std::exchange(challenge_, {}), as_view(params.getNonce()));
      if (params.getNonce().size() != kNonceSize || transcript.size() != 2 * kNonceSize ||
          !proofs_match(token_proof(token, "client", transcript), as_view(params.getProof()))) {
        refuse(ErrorCode::unauthenticated, "the proof does not match the job's token and the last challenge");
      }
      standing_->has_proved_token = true;
      results.setProof(as_data(token_proof(token, "server", transcript)));
    }
    results.setProtocol(protocol_version());
    if (state_.roster) write_worker_info(results.initInfo(), state_.roster->self());
    return kj::READY_NOW;
  }

  kj::Promise<void> call(CallContext context) override { return callee().call(context); }

  kj::Promise<void> put(PutContext context) override {
    callee().put(context.getParams());
    return kj::READY_NOW;
  }

  kj::Promise<void> fetch(FetchContext context) override {
    callee().fetch(context.getParams().getId(), context.getResults());
    return kj::READY_NOW;
  }

  kj::Promise<void> cancel(CancelContext context) override {
    callee().cancel(context.getParams().getId());
    return kj::READY_NOW;
  }

  kj::Promise<void> credit(CreditContext context) override {
    require_worker();
    return callee().credit(context);
  }

  kj::Promise<void> status(StatusContext context) override {
    require_token();
    write_stats(context.getResults().initStats(), state_.reporter.stats());
    if (!context.getParams().getListWorkers() || !state_.roster) return kj::READY_NOW;
    auto workers = context.getResults().initWorkers(state_.roster->size());
    for (const WorkerInfo& worker : state_.roster->workers()) write_worker_info(workers[worker.rank], worker);
    return kj::READY_NOW;
  }

  kj::Promise<void> openLane(OpenLaneContext context) override {
    require_worker();
    try {
      context.getResults().setSocketName(server_.local_socket_name());
    } catch (const Error& error) {
      log_info("cannot offer shared memory: ", error.what());
    }
    return kj::READY_NOW;
  }

  kj::Promise<void> ping(PingContext context) override {
    require_worker();
    const bool gave_up = state_.losses.contains(rank_);
    if (!gave_up && state_.watcher.get() != nullptr)
      state_.watcher->take_news(context.getParams().getLosses());
    standing_->last_ping = Clock::now();
    context.getResults().setGaveUpOnSender(gave_up);
    context.getResults().setHasBlockedHandlers(state_.has_blocked_handlers);
    write_losses(context.getResults(), state_.losses.all());
    return kj::READY_NOW;
  }

  kj::Promise<void> suspect(SuspectContext context) override {
    require_worker();
    if (state_.watcher.get() == nullptr) refuse(ErrorCode::unavailable, "this worker is watching nobody now");
    const auto params = context.getParams();
    const Duration silence(static_cast<double>(params.getSilenceNanoseconds()) / 1e9);
    kj::Promise<void> looked = kj::READY_NOW;
    if (!state_.losses.contains(rank_)) looked = state_.watcher->look_into(params.getRank(), silence);
    return looked.then(
        [context, &losses = state_.losses]() mutable { write_losses(context.getResults(), losses.all()); });
  }

  void require_worker() const {
    if (rank_ < 0) refuse(ErrorCode::invalid_argument, "this method is for the job's own workers");
  }

  void require_token() const {
    if (!standing_->has_proved_token)
      refuse(ErrorCode::unauthenticated, "this job has a token; call hello first");
  }

  CapnpCallee& callee() {
    require_token();
    if (standing_->connection == nullptr) refuse(ErrorCode::unavailable, "the connection has closed");
    if (!standing_->callee) {
      const bool is_worker = state_.roster && state_.roster->has_rank(rank_);
      standing_->callee =
          std::make_shared<CapnpCallee>(state_.loop, *standing_->connection, state_.dispatcher,
                                        is_worker ? (*state_.roster)[rank_] : WorkerInfo{.rank = -1});
    }
    return *standing_->callee;
  }

  ControlServer& server_;
  ControlState& state_;
  const int rank_;  // -1 for a stock client.
  const std::shared_ptr<Standing> standing_;
  std::string challenge_;
};

struct ControlServer::Served {
  Served(ControlServer& owner, int visitor) : server(owner), rank(visitor) { server.served_.insert(this); }
  ~Served() noexcept {
    server.served_.erase(this);
    standing->connection = nullptr;
    if (standing->callee) standing->callee->close();
  }

  // Without a token, a first well-formed message is all the handshake that a stock client needs.
  bool is_admitted() const { return standing->has_proved_token && connection->has_received_message(); }

  ControlServer& server;
  const int rank;
  std::shared_ptr<Visit::Standing> standing = std::make_shared<Visit::Standing>();
  kj::Own<RpcConnection> connection;
  kj::PromiseFulfillerPair<void> closing = kj::newPromiseAndFulfiller<void>();
};

void ControlServer::close_quiet_watches(Duration silence) {
  const TimePoint now = Clock::now();
  for (Served* const served : served_) {
    const Visit::Standing& standing = *served->standing;
    if (standing.callee || standing.last_ping == kNever || now - standing.last_ping < silence) continue;
    if (state_.watcher.get() != nullptr && !state_.watcher->always_watches(served->rank))
      served->closing.fulfiller->fulfill();
  }
}

ControlServer::ControlServer(ControlState& state, Fd listener) : state_(state) {
  listen(std::move(listener), false);
}

void ControlServer::listen(Fd listener, bool is_local) {
  tasks_.add(accept_forever(
      *state_.loop, std::move(listener),
      [this, is_local](kj::Own<AsyncSocket> socket) { tasks_.add(serve(kj::mv(socket), is_local)); },
      [this] { return state_.dialer.descriptors.make_room(kSpareForAccepting); }));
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
  const Duration limit = state_.config.handshake.time;
  auto first_byte = state_.loop->within(limit, "a handshake", socket->peek());
  return first_byte.then(
      [this, socket = kj::mv(socket), is_local, deadline = deadline_after(limit)](char first) mutable {
        if (first == kHandshakeMagic[0] || is_local) {
          return serve_worker(kj::mv(socket), is_local, timeout_until(deadline));
        }
        return serve_rpc(kj::mv(socket), -1, timeout_until(deadline));
      });
}

void ControlServer::admit(const Greeting& greeting, bool is_local) const {
  const Dialer& self = state_.dialer;
  if (self.generation.empty() || greeting.job != job_name(self.generation, self.own_rank) ||
      greeting.rank < 0 || greeting.purpose == Purpose::store) {
    throw Error(ErrorCode::join_conflict, "the port belongs to another job, or to another worker");
  }
  const bool is_member = state_.roster && state_.roster->has_rank(greeting.rank);
  if (greeting.purpose == Purpose::lane ? !is_member : is_local || greeting.purpose != Purpose::control) {
    throw Error(ErrorCode::unavailable, "the worker does not offer such a connection");
  }
}

kj::Promise<void> ControlServer::serve_worker(kj::Own<AsyncSocket> socket, bool is_local,
                                              Duration time_left) {
  auto handshake = kj::heap(Handshake::server(
      state_.dialer.token, [this, is_local](const Greeting& greeting) { admit(greeting, is_local); },
      state_.config.handshake.bytes));
  auto shaken = state_.loop->within(time_left, "a handshake", socket->shake_hands(*handshake));
  return shaken.then([this, socket = kj::mv(socket), handshake = kj::mv(handshake), is_local]() mutable {
    const Greeting& greeting = handshake->greeting();
    socket->break_when_unreachable(state_.config.unreachable_timeout());
    if (greeting.purpose == Purpose::control) return serve_rpc(kj::mv(socket), greeting.rank, forever);
    return catch_errors([&]() -> kj::Promise<void> {
      open_serving_lane(is_local ? offer_shm_stream(socket->release(), state_.config.single_copy)
                                 : make_tcp_stream(socket->release()),
                        state_.dispatcher, (*state_.roster)[greeting.rank]);
      return kj::READY_NOW;
    });
  });
}

kj::Promise<void> ControlServer::serve_rpc(kj::Own<AsyncSocket> socket, int rank, Duration time_left) {
  auto served = kj::heap<Served>(*this, rank);
  served->standing->has_proved_token = rank >= 0 || state_.dialer.token.empty();
  std::optional<RpcConnection::PreAuthLimit> probation;
  if (rank < 0) {
    probation = {state_.config.handshake.bytes,
                 [&self = *served] { return self.connection.get() != nullptr && self.is_admitted(); }};
  }
  served->connection = kj::heap<RpcConnection>(kj::mv(socket), kj::heap<Visit>(*this, rank, served->standing),
                                               std::move(probation));
  served->standing->connection = served->connection.get();
  kj::Promise<void> ended = served->connection->when_closed().exclusiveJoin(kj::mv(served->closing.promise));
  if (time_left > forever) {
    ended = ended.exclusiveJoin(state_.loop->sleep(time_left).then([&self = *served]() -> kj::Promise<void> {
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
