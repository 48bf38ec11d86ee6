#include "rpc/control/worker_service.h"

#include "base/log.h"
#include "membership/wire.h"
#include "net/message.h"
#include "rpc/calls/local_worker.h"
#include "rpc/control/ping_wire.h"
#include "rpc/control/stats_wire.h"

namespace rollcall::detail {
namespace {

[[noreturn]] void refuse(ErrorCode code, const std::string& reason) {
  kj::throwFatalException(to_kj(Error(code, concat(to_string(code), ": ", reason))));
}

class WorkerService final : public wire::Worker::Server {
 public:
  WorkerService(const ServerContext& worker, std::shared_ptr<ClientState> client,
                std::function<std::string()> offer_socket)
      : worker_(worker), client_(std::move(client)), offer_socket_(std::move(offer_socket)) {}

 private:
  kj::Promise<void> hello(HelloContext context) override {
    const auto params = context.getParams();
    auto results = context.getResults();
    const std::string& token = worker_.settings.credentials.token;
    if (!client_->has_proved_token) {
      if (!params.hasProof()) {
        results.setChallenge(as_data(challenge_ = random_bytes(kNonceSize)));
        return kj::READY_NOW;
      }
      const std::string transcript = concat(std::exchange(challenge_, {}), as_view(params.getNonce()));
      if (params.getNonce().size() != kNonceSize || transcript.size() != 2 * kNonceSize ||
          !proofs_match(token_proof(token, "client", transcript), as_view(params.getProof()))) {
        refuse(ErrorCode::unauthenticated, "the proof does not match the job's token and the last challenge");
      }
      client_->has_proved_token = true;
      results.setProof(as_data(token_proof(token, "server", transcript)));
    }
    results.setProtocol(protocol_version());
    if (roster() != nullptr) write_worker_info(results.initInfo(), roster()->self());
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
    write_stats(context.getResults().initStats(), worker_.stats());
    if (!context.getParams().getListWorkers() || roster() == nullptr) return kj::READY_NOW;
    const std::vector<WorkerInfo> listed = list_workers(*roster());
    auto workers = context.getResults().initWorkers(listed.size());
    for (unsigned i = 0; i < listed.size(); ++i) write_worker_info(workers[i], listed[i]);
    return kj::READY_NOW;
  }

  kj::Promise<void> openLane(OpenLaneContext context) override {
    require_worker();
    try {
      context.getResults().setSocketName(offer_socket_());
    } catch (const Error& error) {
      log_info("cannot offer shared memory: ", error.what());
    }
    return kj::READY_NOW;
  }

  kj::Promise<void> ping(PingContext context) override {
    require_worker();
    client_->last_ping = Clock::now();
    write_ping_answer(context.getResults(),
                      worker_.membership.answer(client_->process, read_ping(context.getParams())));
    context.getResults().setHasBlockedHandlers(worker_.has_blocked_handlers);
    return kj::READY_NOW;
  }

  // Null until the table has come.
  const Roster* roster() const {
    return worker_.membership.view() ? worker_.membership.view()->roster.get() : nullptr;
  }

  void require_worker() const {
    if (client_->process.rank < 0)
      refuse(ErrorCode::invalid_argument, "this method is for the job's own workers");
  }

  void require_token() const {
    if (!client_->has_proved_token)
      refuse(ErrorCode::unauthenticated, "this job has a token; call hello first");
  }

  CapnpCallee& callee() {
    require_token();
    if (client_->connection == nullptr) refuse(ErrorCode::unavailable, "the connection has closed");
    if (!client_->callee) {
      const auto [rank, incarnation] = client_->process;
      const bool is_worker = rank >= 0;
      if (is_worker && (roster() == nullptr || !roster()->has_rank(rank)))
        refuse(ErrorCode::unavailable, "the caller is not known to be in the job");
      if (is_worker && roster()->incarnation(rank) != incarnation)
        refuse(ErrorCode::worker_lost, "the caller has been replaced");
      client_->callee =
          std::make_shared<CapnpCallee>(worker_.loop, *client_->connection, worker_.dispatcher,
                                        is_worker ? (*roster())[rank] : WorkerInfo{.rank = -1}, incarnation);
    }
    return *client_->callee;
  }

  const ServerContext& worker_;
  const std::shared_ptr<ClientState> client_;
  const std::function<std::string()> offer_socket_;
  std::string challenge_;
};

}  // namespace

wire::Worker::Client make_worker_service(const ServerContext& context, std::shared_ptr<ClientState> client,
                                         std::function<std::string()> offer_socket) {
  return kj::heap<WorkerService>(context, std::move(client), std::move(offer_socket));
}

}  // namespace rollcall::detail
