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
