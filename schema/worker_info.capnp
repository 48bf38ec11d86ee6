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
}

# One change to who is in a job.
struct LogEntry {
  enum Kind {
    joined @0;  # The founders' table.
    leader @1;  # The process leads from here on.
    lost @2;
    left @3;    # The leader leaves, because the store has failed.
  }

  index @0 :UInt64;  # From 1, without gaps.
  kind @1 :Kind;
  rank @2 :Int32;
  incarnation @3 :Int32;
  reason @4 :Text;
}
