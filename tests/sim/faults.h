#pragma once

#include "world.h"

// The faults that a scenario can inject. Each starts now, and is counted and traced.
namespace rollcall::sim::faults {

void kill(Process& victim);
void freeze(Process& victim, Duration length);

/// Stops every process and the store, as a paused machine or Ctrl-Z on a whole job does.
void pause_everything(World& world, Duration length);

/// Drops all packets to a process, from it, or both.
void cut_off(Process& victim, Duration length);

/// Drops the packets between two processes, one way or both.
void partition(Process& one, Process& other, Duration length);

/// A firewall answers all packets to and from a process with resets.
void reject_packets(Process& victim, Duration length);

/// The same, only between two processes.
void reject_packets(Process& one, Process& other, Duration length);

void reset_connections(Process& victim);
void reset_store_connection(Process& victim);
void lose_store_reply(Process& victim);
void exhaust_descriptors(Process& victim, Duration length);

// For a store on a host of its own.
void freeze_store(World& world, Duration length);

/// The store serves reads and fails writes, for that long or for good.
void fill_store(World& world, Duration length);

/// The store dies, and may come back without its keys.
void kill_store(World& world);

/// Starts another process for the victim's rank, whether the victim has ended or not.
Process& restart(Process& victim);

/// Drops the packets between a process and all other workers, one way or both, but none to or from the store.
void isolate(Process& victim, Duration length);

/// The same with a firewall's resets.
void isolate_by_firewall(Process& victim, Duration length);

/// Drops the packets between the store and one process, or with null all.
void cut_off_store(World& world, const Process* victim, Duration length);

/// Starts a process that an elastic job should add.
Process& add_worker(World& world);

/// Starts a whole second job on the same store, perhaps with another token.
void start_second_job(World& world);

}  // namespace rollcall::sim::faults
