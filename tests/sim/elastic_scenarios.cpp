// The scenarios that only an elastic job can survive.
#include <set>

#include "faults.h"
#include "scenario.h"

namespace rollcall::sim {

void Scenario::run_elastic_case() {
  shape_.join_timeout = 10 * shape_.peer_timeout + 30s;
  shape_.busy_until = kNever;
  const int kind = time_.below(8);
  if (kind >= 4) {
    world_.store.holder = nullptr;
    shape_.leader_hosts_store = false;
  }
  if (kind < 1) return run_comings_and_goings();
  if (kind == 7) return time_.one_in(2) ? run_whole_restart() : run_deaths_while_ending();
  run_until([this] { return all_have_joined(); }, kNever);
  run_for(shape_.ping_interval() + time_.between(0s, job_time()));
  if (kind < 4) return run_replacements();
  if (kind < 6) return run_isolation();
  run_store_outage();
}

// One that is alive in the first job's log. Rank 0 stays where it holds the store.
Process& Scenario::any_member() {
  std::vector<Process*> members;
  for (const auto& [rank, holders] : first_job().holders) {
    if (first_job().standing.is_alive(rank) && holders.back() != world_.store.holder)
      members.push_back(holders.back());
  }
  if (members.empty()) return world_.processes[0];
  const bool picks_leader = world_.store.holder == nullptr && time_.one_in(3);
  return picks_leader ? leader() : *members[time_.below(static_cast<int>(members.size()))];
}

void Scenario::require_only_lost(const Process* victim) {
  for (const LogEntry& entry : first_job().log) {
    if (entry.kind != LogEntry::Kind::lost) continue;
    const Process* const lost = world_.invariants.find_member(world_.processes[0].generation, entry.process);
    require(lost == victim, lost->name(), " is lost over a fault that is not its own");
  }
}

void Scenario::finish_without_surprise(Duration longest_fault, const std::vector<const Process*>& excused) {
  shape_.busy_until = time_.now();
  run_to_the_end(longest_fault);
  for (const Process& process : world_.processes) {
    const std::optional<Error>& failure = process.program.first_surprise;
    if (!failure || std::ranges::count(excused, &process) != 0) continue;
    throw Violation(concat(process.name(), " fails: ", failure->what()));
  }
}

// Workers are added and leave, several at once and the leader too, and nothing else happens.
void Scenario::run_comings_and_goings() {
  ++world_.tally["jobs whose workers come and go"];
  shape_.leaves_one_in = 2 + time_.below(10);
  for (int count = 1 + time_.below(12); count > 0; --count) {
    if (time_.one_in(2)) run_to_some_moment();
    if (world_.running > 0) faults::add_worker(world_);
  }
  run_until([this] { return all_have_joined(); }, time_.in(shape_.step_time + 5s));
  std::vector<const Process*> too_late;
  for (const Process& process : world_.processes) {
    if (!process.view) too_late.push_back(&process);
  }
  require(too_late.empty() || first_job().standing.phase == View::Phase::ended,
          "a running job does not add a worker");
  finish_without_surprise({}, too_late);
  require_only_lost(nullptr);
}

// One worker after another is killed or frozen, and replaced. The job must end as if nothing had happened,
// and keep no more keys for it.
void Scenario::run_replacements() {
  ++world_.tally["jobs whose workers are replaced in time"];
  if (shape_.size == 1) faults::add_worker(world_);
  run_until([this] { return all_have_joined(); }, kNever);
  shape_.step_time = 20ms;  // Which bounds how long a process takes to start.
  for (int count = 1 + time_.below(time_.one_in(8) ? 20 : 4); count > 0; --count) {
    run_for(2 * shape_.ping_interval());
    shape_.size > 3 && world_.store.holder == nullptr&& time_.one_in(6) ? replace_most_workers()
                                                                        : replace_one_worker();
  }
  std::vector<const Process*> excused;
  for (const Process& process : world_.processes) {
    if (process.has_ended || !process.view || first_job().holders.at(process.rank()).back() != &process) {
      excused.push_back(&process);
    }
  }
  std::set<std::string_view> snapshots;
  for (const std::string_view key : world_.store.table().list(JobKeys::kRoot)) {
    if (key.find("/snapshot/") != std::string_view::npos) snapshots.insert(key.substr(0, key.rfind('/')));
  }
  require(snapshots.size() <= 3, "the store keeps ", snapshots.size(), " snapshots");
  finish_without_surprise(4 * shape_.peer_timeout, excused);
}

void Scenario::replace_one_worker() {
  Process& victim = any_member();
  const bool leads = &victim == &leader();
  const bool is_killed = !time_.one_in(4);
  const Duration timeout = shape_.peer_timeout;
  const Duration limit =
      is_killed ? Duration(leads ? 4500ms : 1500ms) : (leads ? timeout * 4 / 3 : timeout) + 3s;
  is_killed ? faults::kill(victim) : faults::freeze(victim, limit + time_.between(0s, timeout));
  std::vector<Process*> claimants{&faults::restart(victim)};
  if (time_.one_in(4)) {
    ++world_.tally["places with two claimants"];
    claimants.push_back(&faults::restart(victim));
  }
  const auto count_admitted = [&] {
    return std::ranges::count_if(claimants, [](const Process* process) { return process->view != nullptr; });
  };
  run_until([&] { return count_admitted() > 0; }, time_.in(limit));
  require(count_admitted() == 1, victim.name(), " has not been replaced within ", limit);
  run_for(2s);  // A process that reads a snapshot just as it is replaced loses a second.
  for (const Process* const claimant : claimants) {
    const std::optional<Error>& failure = claimant->program.first_failure;
    require(claimant->view || (failure && failure->code() == ErrorCode::join_conflict), claimant->name(),
            " has not been told that the place is taken");
  }
  for (const auto& [rank, holders] : first_job().holders) {
    require(holders.back()->view->epoch == first_job().log.size(), holders.back()->name(),
            " has not heard the news");
  }
}

// As when the larger of two hosts is restarted. The survivor is outnumbered, but must not wait for a
// challenge.
void Scenario::replace_most_workers() {
  ++world_.tally["replacements of all workers but one"];
  const Process& survivor = any_member();
  std::vector<const Process*> successors;
  for (const auto& [rank, holders] : first_job().holders) {
    if (holders.back() == &survivor) continue;
    faults::kill(*holders.back());
    successors.push_back(&faults::restart(*holders.back()));
  }
  const auto have_joined = [&] {
    return std::ranges::all_of(successors, [](const Process* process) { return process->view != nullptr; });
  };
  run_until(have_joined, time_.in(8s));
  require(have_joined() && !survivor.view->is_over(), "the job has not refilled around ", survivor.name());
}

// One worker reaches the store, but no other worker. It alone may be lost, even if it led.
void Scenario::run_isolation() {
  ++world_.tally["jobs with one isolated worker"];
  Process& victim = any_member();
  const Duration length = time_.between(0s, 5 * shape_.peer_timeout);
  time_.one_in(3) ? faults::isolate_by_firewall(victim, length) : faults::isolate(victim, length);
  run_for(2 * length + 2s);
  // Of two workers, neither is more isolated than the other.
  if (shape_.size > 2) require_only_lost(&victim);
  shape_.busy_until = time_.now();
  run_to_the_end(length);
}

// The leader or all workers lose the store for long, or all lose each other too. Nobody may be lost, and the
// job must replace a worker afterwards.
void Scenario::run_store_outage() {
  ++world_.tally["jobs with a long outage of the store"];
  run_until(
      [this] {
        return std::ranges::all_of(world_.processes, [this](const Process& process) {
          return process.program.barriers_passed > shape_.barriers;
        });
      },
      kNever);
  const Duration length = time_.between(shape_.peer_timeout, 4 * shape_.peer_timeout);
  const int kind = time_.below(3);
  faults::cut_off_store(world_, kind == 0 ? &leader() : nullptr, length);
  if (kind == 2 && shape_.size > 2) {
    for (Process& process : world_.processes) faults::cut_off(process, length);
  }
  run_for(2 * length + 3 * shape_.peer_timeout);
  require_only_lost(nullptr);
  if (shape_.size == 1) return finish_without_surprise(length);
  shape_.step_time = 20ms;
  const std::size_t founders = world_.processes.size();
  replace_one_worker();
  shape_.busy_until = time_.now();
  run_to_the_end(length);
  const auto has_finished = [](const Process& process) {
    return process.program.is_leaving && !process.program.first_surprise;
  };
  require(std::cmp_greater_equal(std::ranges::count_if(world_.processes, has_finished), founders),
          "not every worker has come through the outage");
}

// Every worker is killed or frozen at some step, and the whole job starts again on the same store.
void Scenario::run_whole_restart() {
  ++world_.tally["jobs that restart whole on their store"];
  run_to_some_moment();
  const bool are_killed = !time_.one_in(4);
  const Duration length = 4 * shape_.peer_timeout + 10s;
  std::vector<const Process*> first;
  for (Process& process : world_.processes) {
    are_killed ? faults::kill(process) : faults::freeze(process, length);
    first.push_back(&process);
  }
  for (int rank = 0; rank < shape_.size; ++rank) world_.start(rank);
  const auto have_joined = [&] {
    return std::all_of(world_.processes.begin() + shape_.size, world_.processes.end(),
                       [](const Process& process) { return process.view != nullptr; });
  };
  run_until(have_joined, time_.in(length));
  require(have_joined(), "the job has not started again");
  // A founder that was frozen before it had claimed its rank is a second claimant when it wakes.
  finish_without_surprise(length, first);
}

// Leaders are killed one after another, while the job drains and while their successors are being chosen.
void Scenario::run_deaths_while_ending() {
  ++world_.tally["jobs whose leaders die while it ends"];
  run_until([this] { return all_have_joined(); }, kNever);
  shape_.busy_until = time_.now();
  run_until([this] { return first_job().standing.phase != View::Phase::running; }, kNever);
  for (int count = 1 + time_.below(3); count > 0; --count) {
    const std::uint64_t last = world_.steps + time_.below(12 * shape_.size);
    run_until([&] { return world_.steps > last; }, time_.in(job_time()));
    faults::kill(leader().has_ended ? any_member() : leader());
  }
  run_to_the_end({});
  for (const Process& process : world_.processes) {
    const std::optional<Error>& failure = process.program.first_surprise;
    if (!failure) continue;
    require(failure->code() == ErrorCode::worker_lost && !process.view->is_over(), process.name(),
            " does not finish draining: ", failure->what());
  }
}

void Scenario::inject_elastic_fault(Duration length) {
  Process& victim = time_.one_in(2) ? leader() : any_process();
  switch (time_.below(8)) {
    case 0:
    case 1:
      faults::kill(victim);
      if (!time_.one_in(4)) faults::restart(victim);
      return;
    case 2:
      faults::freeze(victim, length);
      faults::restart(victim);
      return;
    case 3:
      return faults::isolate(victim, length);
    case 4:
      return faults::isolate_by_firewall(victim, length);
    case 5:
      return faults::cut_off_store(world_, time_.one_in(2) ? &victim : nullptr, length);
    case 6:
      return faults::lose_store_reply(victim);
    default:
      faults::add_worker(world_);
  }
}

}  // namespace rollcall::sim
