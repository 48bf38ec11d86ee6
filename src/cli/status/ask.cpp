#include <algorithm>

#include "cli/status/view.h"
#include "membership/roster.h"
#include "membership/wire.h"
#include "net/message.h"
#include "rpc/control/stats_wire.h"

namespace rollcall::detail {
namespace {

// Each takes a descriptor, and the limit may be 1,024.
constexpr std::size_t kMostAskedAtOnce = 900;

struct StatusReply {
  Stats stats;
  std::vector<WorkerInfo> workers;
};

// Calls `take` with the worker's answer.
kj::Promise<void> ask_status(OutsideClient& client, const std::vector<Address>& addresses, bool list_workers,
                             const std::function<void(StatusReply)>& take) {
  return client.talk(addresses, [list_workers, take](wire::Worker::Client& worker) {
    auto request = worker.statusRequest();
    request.setListWorkers(list_workers);
    return request.send().then([take](auto&& reply) {
      StatusReply answer{read_stats(reply.getStats()), {}};
      for (const auto info : reply.getWorkers()) answer.workers.push_back(read_worker_info(info));
      take(std::move(answer));
    });
  });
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
kj::Promise<void> ask_remaining(OutsideClient& client, std::vector<StatusTarget>& targets) {
  if (targets.empty()) return kj::READY_NOW;
  const StatusTarget target = std::move(targets.back());
  targets.pop_back();
  WorkerView& worker = *target.worker;
  return ask_status(client, target.addresses, false,
                    [&worker](StatusReply answer) { take_answer(worker, std::move(answer.stats)); })
      .catch_([&worker](kj::Exception&& failure) {
        if (error_number(failure) == ECONNREFUSED) worker.condition = WorkerView::Condition::dead;
        worker.problem = to_error(failure).what();
      })
      .then([&] { return ask_remaining(client, targets); });
}

}  // namespace

JobView find_through_worker(const Endpoint& endpoint, const Access& access) {
  StatusReply answer;
  try {
    OutsideClient::run(access, [&, addresses = resolve(endpoint)](OutsideClient& client) {
      return ask_status(client, addresses, true, [&answer](StatusReply given) { answer = std::move(given); });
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
      targets.push_back({&worker, addresses_of(worker.info, worker.other_ips)});
    } catch (const Error& error) {
      worker.problem = error.what();
    }
  }
  OutsideClient::run(access, [&](OutsideClient& client) {
    auto chains = kj::heapArrayBuilder<kj::Promise<void>>(std::min(targets.size(), kMostAskedAtOnce));
    while (!chains.isFull()) chains.add(ask_remaining(client, targets));
    return kj::joinPromises(chains.finish());
  });
}

}  // namespace rollcall::detail
