#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/text.h"
#include "cli/status/view.h"
#include "rpc/calls/pull_function.h"
#include "rpc/collectives/take_function.h"

namespace rollcall::detail {
namespace {

using Condition = WorkerView::Condition;

bool has_rank(const JobView& job, int rank) { return rank >= 0 && std::cmp_less(rank, job.workers.size()); }

template <class Test>
std::vector<int> ranks_where(const JobView& job, Test test) {
  std::vector<int> ranks;
  for (const WorkerView& worker : job.workers) {
    if (test(worker)) ranks.push_back(worker.info.rank);
  }
  return ranks;
}

bool is_for_members(const Stats::Wait& wait) { return wait.kind == "regroup" || wait.kind == "worker"; }

// A loss that the leader reports always counts. One that another worker reports counts only if the worker in
// question does not answer. A reporter that is behind may still mean that worker's predecessor.
void mark_lost(JobView& job) {
  for (const WorkerView& reporter : job.workers) {
    for (const LostWorker& loss : reporter.stats.lost) {
      if (!has_rank(job, loss.rank)) continue;
      WorkerView& worker = job.workers[loss.rank];
      if (worker.condition == Condition::lost || loss.incarnation < worker.incarnation) continue;
      if (worker.answers() && reporter.info.rank != job.leader) continue;
      worker.condition = loss.has_left ? Condition::left : Condition::lost;
      worker.problem = loss.has_left ? "" : loss.reason;
      worker.incarnation = loss.incarnation;
    }
  }
}

void add_wait_of_all(JobView& job, const char* kind, WorkerState state, const std::vector<int>& awaited) {
  Wait wait{kind, ranks_where(job, [&](const WorkerView& worker) { return worker.is_in(state); }), awaited};
  for (const int rank : wait.waiters) {
    wait.longest = std::max(wait.longest, job.workers[rank].stats.time_in_state);
  }
  if (!wait.waiters.empty() && !awaited.empty()) job.waits.push_back(std::move(wait));
}

void add_waits_in_rounds(JobView& job) {
  const auto holds_up = [](const WorkerView& worker) {
    return (worker.condition == Condition::silent || worker.condition == Condition::dead) &&
           !worker.has_arrived;
  };
  const std::vector<int> missing_from_join = ranks_where(job, [&](const WorkerView& worker) {
    return worker.condition == Condition::absent || holds_up(worker);
  });
  const auto is_elsewhere = [&](const WorkerView& worker) {
    return worker.is_in(WorkerState::running) || worker.is_in(WorkerState::joining) || holds_up(worker);
  };
  const std::vector<int> missing_from_barrier = ranks_where(job, [&](const WorkerView& worker) {
    const bool was_added = job.founders > 0 && worker.info.rank >= job.founders;
    return is_elsewhere(worker) && !was_added && worker.incarnation <= 0;
  });
  const std::vector<int> missing_from_shutdown = ranks_where(job, [&](const WorkerView& worker) {
    const bool may_be_replaced = job.is_elastic && !job.is_ending && worker.info.rank < job.founders;
    return is_elsewhere(worker) || (worker.condition == Condition::lost && may_be_replaced);
  });
  add_wait_of_all(job, "join", WorkerState::joining, missing_from_join);
  add_wait_of_all(job, "barrier", WorkerState::in_barrier, missing_from_barrier);

  // Once all have entered shutdown(), it waits for the work that is left.
  const auto has_work = [](const WorkerView& worker) {
    return worker.answers() && std::ranges::any_of(worker.stats.oldest_calls, &CallInFlight::is_incoming);
  };
  add_wait_of_all(job, "shutdown", WorkerState::shutting_down,
                  missing_from_shutdown.empty() ? ranks_where(job, has_work) : missing_from_shutdown);
}

// Those in regroup() and wait_for_worker(), which only the waiters themselves know of.
void add_waits_for_members(JobView& job) {
  std::map<std::pair<std::string, int>, Wait> waits;
  for (const WorkerView& worker : job.workers) {
    for (const Stats::Wait& blocked : worker.stats.waits) {
      if (!worker.answers() || !is_for_members(blocked)) continue;
      const int peer = has_rank(job, blocked.peer) ? blocked.peer : -1;
      const Wait first{blocked.kind, {}, peer < 0 ? std::vector<int>() : std::vector{peer}};
      Wait& wait = waits.try_emplace({blocked.kind, peer}, first).first->second;
      if (wait.waiters.empty() || wait.waiters.back() != worker.info.rank)
        wait.waiters.push_back(worker.info.rank);
      wait.longest = std::max(wait.longest, blocked.age);
    }
  }
  for (auto& [key, wait] : waits) job.waits.push_back(std::move(wait));
}

void add_waits_for_calls(JobView& job) {
  std::map<std::pair<int, std::string>, Wait> waits;
  for (const WorkerView& worker : job.workers) {
    for (const PeerStats& peer : worker.stats.peers) {
      if (!worker.answers() || peer.in_flight == 0 || !has_rank(job, peer.rank)) continue;
      Wait first{"call", {}, {peer.rank}, {}, peer.oldest_function};
      if (peer.oldest_function == kTakeFunction) first = {"collective", {}, {peer.rank}};
      if (peer.oldest_function == kPullFunction.text) first = {"stream", {}, {peer.rank}};
      Wait& wait = waits.try_emplace({peer.rank, peer.oldest_function}, first).first->second;
      wait.waiters.push_back(worker.info.rank);
      wait.longest = std::max(wait.longest, peer.oldest_age);
    }
  }
  for (auto& [key, wait] : waits) job.waits.push_back(std::move(wait));
}

// Why this worker keeps others waiting. Empty if it is only waiting for yet another worker.
std::string find_cause(const JobView& job, const WorkerView& worker) {
  switch (worker.condition) {
    case Condition::absent:
      return "not joined: not started, not yet at init_rpc, or unable to reach the store";
    case Condition::silent:
      return "no answer: frozen, or cut off from here";
    case Condition::dead:
      return "dead, though the job has not noticed yet";
    case Condition::lost:
      return job.is_elastic ? "lost, and not replaced yet" : "lost";
    case Condition::left:
      return "gone from the job";
    case Condition::unused:
      return "no worker has had this rank yet";
    case Condition::answers:
      break;
  }
  std::vector<CallInFlight> calls = worker.stats.oldest_calls;
  // A collective's incoming calls show only that others wait for this worker, not what it is doing.
  std::erase_if(
      calls, [](const CallInFlight& call) { return call.is_incoming() && call.function == kTakeFunction; });
  const auto running = std::ranges::find(calls, CallInFlight::Stage::running, &CallInFlight::stage);
  const auto made = std::ranges::find(calls, false, &CallInFlight::is_incoming);
  // A handler that has made a call is stuck in that, unless the call is much younger.
  if (running != calls.end() && (made == calls.end() || made->age < running->time_running / 2)) {
    std::uint64_t queued = 0;
    for (const FunctionStats& function : worker.stats.functions) queued += function.queued;
    return concat(
        "in the handler of ", quote(running->function), " for ", running->time_running, ", called by ",
        has_rank(job, running->peer) ? job.describe({running->peer}) : "an outside client",
        queued == 0 ? ""
                    : concat("; ", queued, queued == 1 ? " more call is" : " more calls are", " queued"));
  }
  const auto owes_item = [](const Stats::OpenStream& stream) {
    return stream.is_producer && stream.awaits_producer;
  };
  const auto owed = std::ranges::find_if(worker.stats.oldest_streams, owes_item);
  if (calls.empty() && owed != worker.stats.oldest_streams.end())
    return concat("producing the next item of the stream of ", quote(owed->function));
  if (!calls.empty() || !worker.is_in(WorkerState::running)) return "";
  if (std::ranges::any_of(worker.stats.waits, is_for_members)) return "";
  return "in the application's own code, with no call in flight";
}

void add_causes(JobView& job) {
  std::set<int> awaited;
  for (const Wait& wait : job.waits) awaited.insert(wait.awaited.begin(), wait.awaited.end());
  std::map<std::string, std::vector<int>> ranks_by_cause;
  for (const int rank : awaited) ranks_by_cause[find_cause(job, job.workers[rank])].push_back(rank);
  std::vector<bool> only_waits(job.workers.size());
  for (const int rank : ranks_by_cause[""]) only_waits[rank] = true;
  ranks_by_cause.erase("");
  job.causes = find_circles(job, only_waits);
  for (const auto& [text, ranks] : ranks_by_cause) job.causes.push_back({ranks, text});
  std::ranges::stable_sort(job.causes, {}, [&](const Cause& cause) {
    return std::pair(job.workers[cause.ranks[0]].answers(), cause.ranks[0]);
  });
}

}  // namespace

std::string_view WorkerView::state() const {
  constexpr std::array kNames{"absent", "", "silent", "dead", "lost", "left", "unused"};
  return answers() ? to_string(stats.state) : kNames[static_cast<std::size_t>(condition)];
}

std::string Wait::place() const {
  static const std::map<std::string, std::string> places{{"join", "to join"},
                                                         {"barrier", "in a barrier"},
                                                         {"shutdown", "in shutdown()"},
                                                         {"collective", "in a collective"},
                                                         {"regroup", "in regroup()"},
                                                         {"worker", "in wait_for_worker()"},
                                                         {"stream", "to send a stream's next item"}};
  const auto found = places.find(kind);
  return found != places.end() ? found->second : "to answer " + quote(function);
}

std::string JobView::describe(const std::vector<int>& ranks) const {
  if (ranks.size() != 1 || !has_rank(*this, ranks[0]) || workers[ranks[0]].info.name.empty()) {
    return format_ranks(ranks);
  }
  return describe_worker(workers[ranks[0]].info.name, ranks[0]);
}

std::vector<int> JobView::empty_places() const {
  return ranks_where(*this, [&](const WorkerView& worker) {
    return is_elastic && (worker.condition == Condition::lost || worker.condition == Condition::left);
  });
}

void explain_waits(JobView& job) {
  mark_lost(job);
  add_waits_in_rounds(job);
  add_waits_for_members(job);
  add_waits_for_calls(job);
  std::ranges::stable_sort(job.waits, std::greater(), &Wait::longest);
  add_causes(job);
}

}  // namespace rollcall::detail
