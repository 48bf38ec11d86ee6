#include "faults.h"

namespace rollcall::sim::faults {
namespace {

using Rule = Network::Rule;

void record(World& world, const char* fault, const Process* victim = nullptr, Duration length = {}) {
  ++world.tally[fault];
  world.time.trace("FAULT, one of the ", fault, victim != nullptr ? ": " + victim->name() : "",
                   length > 0s ? concat(" for ", length) : "");
}

// Adds one direction, the other, or both. Returns whether both.
bool drop_between(World& world, int one, int other, Duration length) {
  const int ways = world.time.below(4);
  if (ways != 0) world.network.add_rule({Rule::drop, one, other}, length);
  if (ways != 1) world.network.add_rule({Rule::drop, other, one}, length);
  return ways > 1;
}

}  // namespace

void kill(Process& victim) {
  if (victim.has_ended) return;
  record(victim.world, "kills", &victim);
  victim.end(false);
}

void freeze(Process& victim, Duration length) {
  record(victim.world, "freezes", &victim, length);
  victim.world.invariants.note_impairment(&victim, length, false);
  victim.freeze();
  victim.world.time.after(length, [&victim] { victim.thaw(); });
}

void pause_everything(World& world, Duration length) {
  record(world, "pauses of the whole job", nullptr, length);
  world.paused_until = std::max(world.paused_until, world.time.in(length));
  for (Process& process : world.processes) {
    process.freeze();
    world.time.after(length + world.time.between(0s, 50ms), [&process] { process.thaw(); });
  }
}

void cut_off(Process& victim, Duration length) {
  World& world = victim.world;
  const bool both_ways = drop_between(world, victim.host, Network::kAnyHost, length);
  record(world, both_ways ? "outages" : "one-way outages", &victim, length);
  world.invariants.note_impairment(nullptr, length, false);  // To the victim, all the others are silent.
}

void partition(Process& one, Process& other, Duration length) {
  World& world = one.world;
  const bool both_ways = drop_between(world, one.host, other.host, length);
  record(world, both_ways ? "partitions of two workers" : "one-way partitions of two workers", &one, length);
  world.time.trace("from ", other.name());
  world.invariants.note_impairment(&one, length, false);
  world.invariants.note_impairment(&other, length, false);
}

void reject_packets(Process& victim, Duration length) {
  World& world = victim.world;
  record(world, "bursts of resets from a firewall", &victim, length);
  world.network.add_rule({Rule::reject, victim.host, Network::kAnyHost}, length);
  world.invariants.note_impairment(nullptr, length, true);
}

void reject_packets(Process& one, Process& other, Duration length) {
  World& world = one.world;
  record(world, "firewalls between two workers", &one, length);
  world.network.add_rule({Rule::reject, one.host, other.host}, length);
  world.invariants.note_impairment(&one, length, true);
  world.invariants.note_impairment(&other, length, true);
}

void reset_connections(Process& victim) {
  record(victim.world, "resets of a worker's connections", &victim);
  victim.pings.end_connections_to(nullptr, false);
  for (Process& other : victim.world.processes) other.pings.end_connections_to(&victim, false);
}

void reset_store_connection(Process& victim) {
  record(victim.world, "resets of a store connection", &victim);
  victim.world.store.reset(victim);
}

void lose_store_reply(Process& victim) {
  victim.world.time.trace("FAULT: the reply to the next write of ", victim.name(), " will be lost");
  victim.world.store.lose_next_reply(victim);
}

void exhaust_descriptors(Process& victim, Duration length) {
  record(victim.world, "shortages of descriptors", &victim, length);
  victim.world.invariants.note_impairment(&victim, length, false);
  ++victim.descriptor_shortages;
  victim.world.time.after(length, [&victim] { --victim.descriptor_shortages; });
}

void freeze_store(World& world, Duration length) {
  if (world.store.holder != nullptr || std::exchange(world.store.is_frozen, true)) return;
  record(world, "freezes of the store", nullptr, length);
  world.time.after(length, [&world] { world.store.is_frozen = false; });
}

void fill_store(World& world, Duration length) {
  if (world.store.holder != nullptr || std::exchange(world.store.is_full, true)) return;
  record(world, "stores that take no writes", nullptr, length);
  if (world.time.one_in(2)) world.time.after(length, [&world] { world.store.is_full = false; });
}

void kill_store(World& world) {
  if (world.store.holder != nullptr || !world.store.is_up) return;
  record(world, "kills of the store");
  world.store.stop();
  if (world.time.one_in(2))
    world.time.after(world.time.between(50ms, 1s), [&world] { world.store.is_up = true; });
}

Process& restart(Process& victim) {
  World& world = victim.world;
  record(world, "restarts", &victim);
  const bool reuses_port = world.listener_at(victim.self.info.port) == nullptr && world.time.one_in(2);
  const WorkerInfo& place = victim.view ? victim.view->roster->self() : victim.self.info;
  const bool gives_only_name = world.shape.is_elastic && victim.view && world.time.one_in(4);
  return world.start(place.name, gives_only_name ? -1 : place.rank, victim.self.token_tag,
                     reuses_port ? std::optional(victim.self.info.port) : std::nullopt);
}

void isolate(Process& victim, Duration length) {
  World& world = victim.world;
  const int ways = world.time.below(4);
  record(world, ways > 1 ? "isolations from all workers" : "one-way isolations from all workers", &victim,
         length);
  for (const Process& other : world.processes) {
    if (ways != 0) world.network.add_rule({Rule::drop, victim.host, other.host}, length);
    if (ways != 1) world.network.add_rule({Rule::drop, other.host, victim.host}, length);
  }
  world.invariants.note_impairment(nullptr, length, false);
}

void isolate_by_firewall(Process& victim, Duration length) {
  World& world = victim.world;
  record(world, "isolations by a firewall", &victim, length);
  for (const Process& other : world.processes)
    world.network.add_rule({Rule::reject, victim.host, other.host}, length);
  world.invariants.note_impairment(nullptr, length, true);
}

void cut_off_store(World& world, const Process* victim, Duration length) {
  if (world.store.holder != nullptr) return;
  record(world, victim != nullptr ? "outages of the store for one worker" : "outages of the store", victim,
         length);
  drop_between(world, victim != nullptr ? victim->host : Network::kAnyHost, world.store.host(), length);
}

Process& add_worker(World& world) {
  record(world, "added workers");
  const int number = static_cast<int>(world.processes.size());
  // A rank of its own choice lies well beyond those that the job gives out, and so leaves some unused.
  const int rank = world.time.one_in(4) ? 13 * number : -1;
  const bool has_name = rank >= 0 || world.time.one_in(2);
  return world.start(has_name ? concat("added", number) : "", rank);
}

void start_second_job(World& world) {
  const bool has_other_token = world.time.one_in(3);
  record(world, has_other_token ? "second jobs with another token" : "second jobs on the store");
  for (int rank = 0; rank < world.shape.size; ++rank) world.start(rank, has_other_token ? 1 : 0);
}

}  // namespace rollcall::sim::faults
