# Who a worker is and where it listens.
@0xa801fd863e96d8c9;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::wire");

struct WorkerInfo {
  name @0 :Text;
  rank @1 :Int32;
  ip @2 :Text;
  port @3 :UInt16;
}

# A worker that is dead or silent.
struct Loss {
  rank @0 :Int32;
  reason @1 :Text;

  # Rank 0 says this of itself when it leaves because the store has failed. The reason is that failure.
  storeFailed @2 :Bool;

  incarnation @3 :Int32;
  hasLeft @4 :Bool;  # It went by leave().
}

# A process that joins an elastic job while it runs.
struct Latecomer {
  name @0 :Text;
  ip @1 :Text;
  port @2 :UInt16;
  host @3 :UInt64;  # The 64-bit FNV-1a hash of its host's id.
  nonce @4 :UInt64;
  otherIps @5 :Text;  # As in job.capnp's Member.
}

# One change to who is in a job.
struct LogEntry {
  enum Kind {
    joined @0;       # The process takes its rank. The first entry stands for the founders' table instead.
    leader @1;       # The process leads from here on.
    lost @2;
    storeFailed @3;  # A leader that nobody can succeed leaves, because the store has failed.
    left @4;         # The process has called leave().
    draining @5;     # Every living worker is in shutdown().
    ended @6;        # No worker has work left.
  }

  index @0 :UInt64;  # From 1. Older entries that no longer matter are left out of a copy of the log.
  kind @1 :Kind;
  rank @2 :Int32;
  incarnation @3 :Int32;
  reason @4 :Text;
  term @5 :UInt64;          # For `leader`.
  latecomer @6 :Latecomer;  # For `joined`.
}
