// What a seed does to its job, and what must hold at the end. The invariants that always hold are in
// invariants.cpp.
#include "scenario.h"

#include <array>

#include "faults.h"

namespace rollcall::sim {

Scenario::Scenario(World& world) : world_(world) {
  shape_.size = 1 + time_.below(time_.one_in(4) ? 16 : 6);
  shape_.fan_out = std::array{2, 2, 3, 32}[time_.below(4)];
  if (time_.one_in(50)) {
    shape_.size = 34 + time_.below(8);
    shape_.fan_out = 32;
  }
  shape_.peer_timeout = Duration(std::array{2, 4, 10, 30}[time_.below(4)]);
  shape_.join_timeout = 3 * shape_.peer_timeout;
  shape_.leader_hosts_store = time_.one_in(3);
  shape_.barriers = time_.below(4);
  shape_.step_time = time_.one_in(3) ? Duration(20ms) : shape_.peer_timeout / 4;
  shape_.is_elastic = time_.below(3) != 0;
  if (shape_.is_elastic) {
    ++world.tally["elastic jobs"];
    shape_.leader_hosts_store = time_.one_in(8);
    shape_.rejoin_timeout = time_.below(3) * shape_.peer_timeout;
  }
  for (int rank = 0; rank < shape_.size; ++rank) world.start(rank);
  if (shape_.leader_hosts_store) world.store.holder = &world.processes[0];
  if (shape_.size > shape_.fan_out + 1) ++world.tally["jobs with a second level in the watch tree"];
  if (shape_.size > shape_.fan_out * (shape_.fan_out + 1) + 1) ++world.tally["jobs with a third level"];
}

void Scenario::run() {
  const int kind = time_.below(8);
  if (shape_.is_elastic && time_.one_in(2)) return run_elastic_case();
  if (kind < 2) return run_harmless_faults();
  if (kind < 3 && !shape_.is_elastic) return run_one_loss();
  if (kind < 4) return run_takeover();
  run_anything();
}

Process& Scenario::any_process() {
  return world_.processes[time_.below(static_cast<int>(world_.processes.size()))];
}

Process& Scenario::leader() {
  const Invariants::Job& job = first_job();
  return job.holders.empty() ? world_.processes[0] : *job.holders.at(job.standing.leader).back();
}

const Invariants::Job& Scenario::first_job() { return world_.invariants.job(world_.processes[0].generation); }

bool Scenario::all_have_joined() const {
  return std::ranges::all_of(world_.processes,
                             [](const Process& process) { return process.view != nullptr; });
}

void Scenario::run_until(const Condition& holds, TimePoint limit) {
  while (world_.running > 0 && !holds() && time_.now() < limit && time_.run_next()) {
  }
}

void Scenario::run_for(Duration length) {
  time_.after(length, [] {});
  run_until([] { return false; }, time_.in(length));
}

// Runs for a random time or number of steps. The second reaches the moments that are too short for the
// first.
void Scenario::run_to_some_moment() {
  if (time_.one_in(2)) return run_for(time_.between(0s, job_time() / 2));
  const std::uint64_t last = world_.steps + time_.below(40 * shape_.size);
  run_until([&] { return world_.steps > last; }, time_.in(job_time()));
}

// Every wait must end once the faults have. TCP may resend as late again as the outage was long.
void Scenario::run_to_the_end(Duration longest_fault) {
  run_until([] { return false; }, time_.in(2 * longest_fault + 4 * job_time() +
                                           (shape_.is_elastic ? 20 : 10) * shape_.peer_timeout + 60s));
  for (const Process& process : world_.processes) {
    if (!process.has_ended)
      throw Violation(concat(process.name(), " still waits, long after the last fault"));
  }
}

// Faults that must cost the job nothing, one at a time.
void Scenario::run_harmless_faults() {
  ++world_.tally["jobs with only harmless faults"];
  shape_.join_timeout = 1h;
  for (int count = time_.below(5); count > 0; --count) {
    run_to_some_moment();
    const Duration length = inject_harmless_fault();
    run_for(length);
    run_for(length + 2 * shape_.ping_interval() + 1s);
  }
  run_to_the_end({});
  for (const Process& process : world_.processes) {
    const std::optional<Error>& failure = process.program.first_failure;
    if (failure) throw Violation(concat(process.name(), " fails over a harmless fault: ", failure->what()));
  }
}

// Returns how long it lasts.
Duration Scenario::inject_harmless_fault() {
  Process& victim = any_process();
  Process& other = any_process();
  const Duration brief = time_.between(0s, shape_.peer_timeout - shape_.ping_interval() - 400ms);
  const Duration long_time = time_.between(shape_.peer_timeout, 3 * shape_.peer_timeout);
  // Once the tree is connected, a worker needs no new connection to be heard.
  const bool is_settled = all_have_joined() && time_.now() > TimePoint() + shape_.step_time + 2s;
  const bool reaches_store = !shape_.leader_hosts_store || other.rank() != 0;
  // A brief fault may have given an elastic job another leader, and with it another tree.
  const bool has_first_leader = first_job().standing.term == 1;
  const bool is_deep = victim.rank() > shape_.fan_out;
  switch (time_.below(10)) {
    case 0:
      return faults::freeze(victim, brief), brief;
    case 1:
      return faults::cut_off(victim, brief), brief;
    case 2:
      return faults::pause_everything(world_, long_time), long_time;
    case 3:
      return faults::reject_packets(victim, 300ms), 300ms;
    case 4:
      return faults::reset_connections(victim), 0s;
    case 5:
      return faults::reset_store_connection(victim), 0s;
    case 6:
      if (is_settled && !world_.store.needs_reconnect(victim)) faults::exhaust_descriptors(victim, long_time);
      return long_time;
    case 7:
      if (is_settled && has_first_leader && victim.rank() != 0 &&
          (other.rank() != 0 || (is_deep && reaches_store))) {
        faults::partition(victim, other, long_time);
      }
      return long_time;
    case 8:
      // The victim's parent vouches for it, and then the leader's refused connections must count for
      // nothing.
      if (is_settled && has_first_leader && is_deep && !shape_.leader_hosts_store) {
        faults::reject_packets(victim, world_.processes[0], long_time + brief);
        // A leader that first met the refusals during the freeze would have had no word from the parent.
        for (Duration time = 0s; time < long_time + brief; time += 1s) {
          leader().run_after(
              time, [&first = leader(), &victim] { first.step(event::RepliesOwed{{victim.rank()}}); });
        }
        victim.run_after(long_time, [&victim, brief] { faults::freeze(victim, brief / 2); });
      }
      return long_time + brief;
    default:
      return faults::lose_store_reply(victim), 0s;
  }
}

// One worker is killed or frozen while all compute. All must name it, in the time that the manual promises.
void Scenario::run_one_loss() {
  ++world_.tally["jobs with one timed loss"];
  run_until(
      [&] {
        return std::ranges::all_of(world_.processes,
                                   [](const Process& p) { return p.program.barriers_passed > 0; });
      },
      kNever);
  run_for(time_.between(0s, shape_.step_time));
  Process& victim = any_process();
  if (victim.program.has_entered_shutdown) return run_to_the_end({});
  const bool is_killed = time_.one_in(2);
  const Duration limit = is_killed ? Duration(1s) : shape_.peer_timeout + 2s;
  is_killed ? faults::kill(victim) : faults::freeze(victim, limit + 1s);
  run_for(limit);
  for (const Process& process : world_.processes) {
    if (&process == &victim) continue;
    if (process.view->losses.empty() && process.has_ended && victim.rank() == 0) continue;
    if (process.view->losses.empty() || process.view->losses[0].rank != victim.rank()) {
      throw Violation(concat(process.name(), " has not named ", victim.name(), " first within ", limit));
    }
  }
  run_to_the_end(limit);
}

// Rank 0 freezes at some step, a second job takes its place, and rank 0 wakes up.
void Scenario::run_takeover() {
  ++world_.tally["jobs whose frozen rank 0 is replaced"];
  world_.store.holder = nullptr;
  shape_.leader_hosts_store = false;
  run_to_some_moment();
  const Duration length = shape_.peer_timeout + time_.between(0s, 2s + job_time());
  faults::freeze(world_.processes[0], length);
  faults::start_second_job(world_);
  run_to_the_end(length);
}

void Scenario::run_anything() {
  ++world_.tally["jobs with any faults"];
  const Duration longest = 3 * shape_.peer_timeout;
  if (shape_.is_elastic) {
    shape_.leaves_one_in = 10 * time_.below(3);
    shape_.busy_until = time_.in(time_.below(3) * shape_.peer_timeout);
  }
  for (int count = 1 + time_.below(shape_.is_elastic ? 12 : 6); count > 0 && world_.running > 0; --count) {
    if (!time_.one_in(3)) run_to_some_moment();
    const Duration length = time_.between(0s, time_.one_in(2) ? longest : Duration(1s));
    shape_.is_elastic&& time_.one_in(2) ? inject_elastic_fault(length) : inject_any_fault(length);
  }
  run_to_the_end(longest);
}

void Scenario::inject_any_fault(Duration length) {
  Process& victim = time_.one_in(5) ? world_.processes[0] : any_process();
  switch (time_.below(16)) {
    case 0:
    case 1:
    case 2:
      return faults::kill(victim);
    case 3:
    case 4:
      return faults::freeze(victim, length);
    case 5:
      return faults::cut_off(victim, length);
    case 6:
      return faults::partition(victim, any_process(), length);
    case 7:
      return faults::reject_packets(victim, length);
    case 8:
      return faults::reset_connections(victim);
    case 9:
      return faults::reset_store_connection(victim);
    case 10:
      return faults::lose_store_reply(victim);
    case 11:
      return faults::exhaust_descriptors(victim, length);
    case 12:
      if (time_.one_in(3)) return faults::fill_store(world_, length);
      return time_.one_in(2) ? faults::freeze_store(world_, length) : faults::kill_store(world_);
    case 13:
      if (time_.one_in(2)) faults::kill(victim);
      faults::restart(victim);
      return;
    case 14:
      if (time_.one_in(2)) std::ranges::for_each(world_.processes, faults::kill);
      return faults::start_second_job(world_);
    default:
      return faults::pause_everything(world_, length);
  }
}

void run_seed(std::uint64_t seed, Tally& tally, std::ostream* trace) {
  World world(seed, trace, tally);
  Scenario(world).run();
  tally["steps of a machine"] += world.steps;
}

}  // namespace rollcall::sim
