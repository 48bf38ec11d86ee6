# What workers put into the store to join, to pass barriers and to leave. docs/wire-formats.md lists the keys.
@0x8eb7688d8228e084;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::wire");

using import "handshake.capnp".Failure;
using import "worker_info.capnp".LogEntry;
using import "worker_info.capnp".Loss;
using import "worker_info.capnp".WorkerInfo;

# Of this file, worker.capnp, lane.capnp and the encoding of values. All workers of a job must agree on it.
const protocolVersion :UInt32 = 2;

# A process's claim to a rank.
struct Member {
  protocol @0 :UInt32;
  info @1 :WorkerInfo;
  worldSize @2 :Int32;
  hostId @3 :Data;
  hostName @4 :Data;
  pid @5 :Int32;
  nonce @6 :UInt64;

  # Rank 0's only: the prefix of this job's keys.
  generation @7 :Text;

  # Equal among workers with one token and TLS setting, and otherwise most likely not. It is too short to test a
  # guess against.
  tokenTag @8 :UInt16;

  # In rank 0's announcement: the job is over, and the next may take its place without asking.
  hasEnded @9 :Bool;

  isElastic @10 :Bool;
  hostsStore @11 :Bool;  # In rank 0's announcement: the store runs in that process.

  # Further addresses or names under which the port may be reached, with commas between them.
  otherIps @12 :Text;
}

# In rank order, and in columns: every worker gets all of it, so each byte here counts many times over.
struct Table {
  names @0 :Data;  # Each ends with a zero byte. An empty one is "worker<rank>".
  ips @1 :Data;    # Likewise. An empty one is that of the rank before.
  ports @2 :List(UInt16);
  hosts @3 :List(UInt32);  # Numbered from 0, in order of appearance.
  nonces @4 :List(UInt64);
  hostHashes @5 :List(UInt64);  # Only in an elastic job: by the host's number, as in Latecomer.
  otherIps @6 :Data;  # As `ips`, with "," for none. Null if no worker has any.
}

# How joining ended. The first to be written stands.
struct Outcome {
  union {
    superseded @0 :Void;
    failure @1 :Failure;
    table :group {
      firstChunk @2 :Data;  # Of the bytes of a Table message.
      chunks @3 :UInt32;
    }
  }
}

# The end of the job's log. Every writer swaps this record against the one that it last saw.
struct LogHead {
  term @0 :UInt64;
  index @1 :UInt64;
  writer @2 :UInt64;    # The leader's nonce.
  snapshot @3 :UInt64;  # The index up to which the entries are in a snapshot, or 0.
  entries @4 :List(LogEntry);  # Those after the snapshot. The first two of every log are left out.
  snapshotId @5 :UInt64;      # Names the snapshot's keys.
  snapshotChunks @6 :UInt32;  # Of the bytes of a LogSnapshot message.
  revision @7 :UInt64;        # Counts the swaps, so that no value comes twice.
  isChallenged @8 :Bool;      # A process doubts the leader, which answers by clearing this.
  isVacant @9 :Bool;          # The leader has resigned.
  isSuperseded @10 :Bool;     # A rank 0 has found every worker gone, and starts a new generation.
}

struct LogSnapshot {
  entries @0 :List(LogEntry);
}

# A worker's part in a round.
struct Arrival {
  leaving @0 :Bool;

  # While draining: how many calls and continuations it has had, all of which have ended.
  activity @1 :UInt64;

  # While draining: how many futures its handlers have returned to calls that nobody wants any more.
  unwanted @2 :UInt64;

  # At the first barrier: why the worker cannot reach one of its neighbours in the watch tree.
  unreached @3 :Text;
}

# The answer to a round, from the worker that opens it.
struct Release {
  enum Step {
    pass @0;      # All were in a barrier.
    mismatch @1;  # Some were in a barrier, and those in `leavers` were leaving.
    drain @2;     # All are leaving, and another round follows.
    depart @3;    # Nothing is left to do.
    unreached @4; # Joining has failed, as the field of that name says.
    lost @5;      # Joining has failed, as the log says that a founder is lost.
  }

  step @0 :Step;
  leavers @1 :List(Int32);
  losses @2 :List(Loss);  # Protocol version 1 only.
  logIndex @3 :UInt64;    # A worker has the log up to here before it acts on the release.
  unreached @4 :Text;    # From one of the arrivals.
}
