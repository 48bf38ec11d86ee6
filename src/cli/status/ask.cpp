#include <algorithm>
#include <future>

#include "cli/status/view.h"
#include "membership/roster.h"
#include "membership/wire.h"
#include "net/message.h"
#include "rpc/control/stats_wire.h"
#include "rpc/transports/rpc_connection.h"

namespace rollcall::detail {
namespace {

// Each takes a descriptor, and the limit may be 1,024.
constexpr std::size_t kMostAskedAtOnce = 900;

struct StatusReply {
  Stats stats;
  std::vector<WorkerInfo> workers;
};

// Talks to workers as any Cap'n Proto client from outside the job would. For the loop's thread.
class StatusClient {
 public:
  StatusClient(Loop& loop, const Access& access) : loop_(loop), access_(access) {}

  kj::Promise<StatusReply> ask(const std::vector<Address>& addresses, bool list_workers) {
    auto answer = connect(addresses).then([this, list_workers](kj::Own<AsyncSocket> socket) {
      auto connection = kj::heap<RpcConnection>(kj::mv(socket));
      wire::Worker::Client& worker = connection->worker();
      auto asked = prove_token(worker).then([&worker, list_workers] { return fetch(worker, list_workers); });
      return asked.attach(kj::mv(connection));
    });
    return loop_.within(access_.timeout, "its answer", kj::mv(answer));
  }

 private:
  kj::Promise<kj::Own<AsyncSocket>> connect(std::vector<Address> addresses) {
    auto first = catch_errors([&] { return AsyncSocket::connect(loop_, addresses.front()); });
    addresses.erase(addresses.begin());
    if (addresses.empty()) return first;
    return first.catch_([this, addresses](kj::Exception&&) { return connect(addresses); });
  }

  kj::Promise<void> prove_token(wire::Worker::Client& worker) {
    return worker.helloRequest().send().then([this, &worker](auto&& hello) -> kj::Promise<void> {
      if (!hello.hasChallenge()) return kj::READY_NOW;
      const std::string nonce = random_bytes(kNonceSize);
      const std::string transcript = concat(as_view(hello.getChallenge()), nonce);
      auto request = worker.helloRequest();
      request.setNonce(as_data(nonce));
      request.setProof(as_data(token_proof(access_.token, "client", transcript)));
      return request.send().then(
          [expected = token_proof(access_.token, "server", transcript)](auto&& reply) -> kj::Promise<void> {
            if (proofs_match(expected, as_view(reply.getProof()))) return kj::READY_NOW;
            return wrong_token();
          },
          [](kj::Exception&& failure) -> kj::Promise<void> {
            return failure.getType() == kj::Exception::Type::DISCONNECTED ? kj::mv(failure) : wrong_token();
          });
    });
  }

  static kj::Exception wrong_token() {
    return to_kj(Error(ErrorCode::unauthenticated, "it has another token; set ROLLCALL_TOKEN to the job's"));
  }

  static kj::Promise<StatusReply> fetch(wire::Worker::Client& worker, bool list_workers) {
    auto request = worker.statusRequest();
    request.setListWorkers(list_workers);
    return request.send().then([](auto&& reply) {
      StatusReply answer{read_stats(reply.getStats()), {}};
      for (const auto info : reply.getWorkers()) answer.workers.push_back(read_worker_info(info));
      return answer;
    });
  }

  Loop& loop_;
  const Access& access_;
};

// Runs the promise that `start` makes on a loop of its own, and waits for it.
template <class Start>
void run_status_client(const Access& access, Start start) {
  std::promise<void> ended;
  Loop loop("rollcall-status");
  loop.run([&] {
    auto client = kj::heap<StatusClient>(loop, access);
    kj::Promise<void> work = start(*client);
    loop.spawn(work.attach(kj::mv(client))
                   .then([&ended] { ended.set_value(); },
                         [&ended](kj::Exception&& failure) {
                           ended.set_exception(std::make_exception_ptr(to_error(failure)));
                         }));
  });
  ended.get_future().get();
}

struct StatusTarget {
  WorkerView* worker;
  std::vector<Address> addresses;
};

void take_answer(WorkerView& worker, Stats stats) {
  if (stats.worker.rank != worker.info.rank || (worker.pid != 0 && stats.pid != worker.pid) ||
      (worker.incarnation >= 0 && stats.leader >= 0 && stats.incarnation != worker.incarnation)) {
    worker.condition = WorkerView::Condition::dead;
    worker.problem = "another worker has its port now";
    return;
  }
  worker.condition = WorkerView::Condition::answers;
  worker.pid = stats.pid;
  if (worker.incarnation < 0) worker.incarnation = stats.incarnation;
  worker.stats = std::move(stats);
}

// Asks one worker after another until no target is left. Many such chains run at once on the same list.
kj::Promise<void> ask_remaining(StatusClient& client, std::vector<StatusTarget>& targets) {
  if (targets.empty()) return kj::READY_NOW;
  const StatusTarget target = std::move(targets.back());
  targets.pop_back();
  WorkerView& worker = *target.worker;
  return client.ask(target.addresses, false)
      .then([&worker](StatusReply answer) { take_answer(worker, std::move(answer.stats)); },
            [&worker](kj::Exception&& failure) {
              if (error_number(failure) == ECONNREFUSED) worker.condition = WorkerView::Condition::dead;
              worker.problem = to_error(failure).what();
            })
      .then([&] { return ask_remaining(client, targets); });
}

}  // namespace

JobView find_through_worker(const Endpoint& endpoint, const Access& access) {
  StatusReply answer;
  try {
    run_status_client(access, [&, addresses = resolve(endpoint)](StatusClient& client) {
      return client.ask(addresses, true).then([&answer](StatusReply given) { answer = std::move(given); });
    });
  } catch (const Error& error) {
    throw Error(error.code(), concat("cannot ask the worker at ", endpoint.to_string(), ": ", error.what()));
  }
  if (answer.workers.empty()) {
    throw Error(ErrorCode::unavailable, concat("worker ", quote(answer.stats.worker.name),
                                               " is still joining, and knows no others; use --master"));
  }
  JobView job{.is_elastic = answer.stats.is_elastic, .leader = std::max(answer.stats.leader, 0)};
  for (WorkerInfo& info : answer.workers) {
    if (std::cmp_less(info.rank, job.workers.size()) || info.rank >= kMostRanks) {
      throw Error(ErrorCode::unavailable,
                  concat("the list of workers from ", endpoint.to_string(), " is malformed"));
    }
    for (auto rank = static_cast<int>(job.workers.size()); rank < info.rank; ++rank)
      job.workers.push_back({.info = {.rank = rank}, .condition = WorkerView::Condition::unused});
    job.workers.push_back({.info = std::move(info),
                           .condition = WorkerView::Condition::silent,
                           .incarnation = job.is_elastic ? -1 : 0});
  }
  return job;
}

void ask_workers(JobView& job, const Access& access) {
  std::vector<StatusTarget> targets;
  for (WorkerView& worker : job.workers) {
    if (worker.condition != WorkerView::Condition::silent) continue;
    try {
      targets.push_back({&worker, resolve({worker.info.ip, worker.info.port})});
    } catch (const Error& error) {
      worker.problem = error.what();
    }
  }
  run_status_client(access, [&](StatusClient& client) {
    auto chains = kj::heapArrayBuilder<kj::Promise<void>>(std::min(targets.size(), kMostAskedAtOnce));
    while (!chains.isFull()) chains.add(ask_remaining(client, targets));
    return kj::joinPromises(chains.finish());
  });
}

}  // namespace rollcall::detail
