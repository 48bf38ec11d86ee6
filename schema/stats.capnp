# What a worker says of itself. include/rollcall/stats.h explains the fields; times are in seconds.
@0xd3b1c67a94e2f815;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::wire");

using import "worker_info.capnp".Loss;
using import "worker_info.capnp".WorkerInfo;

struct Stats {
  enum State {
    outside @0;
    joining @1;
    running @2;
    inBarrier @3;
    shuttingDown @4;
  }

  struct Times {
    count @0 :UInt64;
    sum @1 :Float64;
    p50 @2 :Float64;
    p99 @3 :Float64;
    buckets @4 :List(UInt64);
  }

  struct CalledFunction {
    name @0 :Data;
    latency @1 :Times;
    creditWait @2 :Times;
  }

  struct Function {
    name @0 :Data;
    calls @1 :UInt64;
    running @2 :UInt64;
    errors @3 :UInt64;
    argumentBytes @4 :UInt64;
    resultBytes @5 :UInt64;
    p50 @6 :Float64;
    p99 @7 :Float64;
    queued @8 :UInt64;
    queueTime @9 :Times;
    handlerTime @10 :Times;
  }

  struct Peer {
    rank @0 :Int32;
    transport @1 :Text;
    calls @2 :UInt64;
    errors @3 :UInt64;
    inFlight @4 :UInt64;
    oldestFunction @5 :Data;
    oldestAge @6 :Float64;
  }

  struct Call {
    enum Stage {
      connecting @0;
      sent @1;
      queued @2;
      running @3;
      held @4;
    }

    function @0 :Data;
    peer @1 :Int32;
    stage @2 :Stage;
    age @3 :Float64;
    timeRunning @4 :Float64;
  }

  struct Wait {
    kind @0 :Text;
    text @1 :Data;
    peer @2 :Int32;
    threads @3 :Int32;
    age @4 :Float64;
  }

  struct Stream {
    function @0 :Data;
    peer @1 :Int32;
    isProducer @2 :Bool;
    awaitsProducer @3 :Bool;
    items @4 :UInt64;
    age @5 :Float64;
  }

  worker @0 :WorkerInfo;
  pid @1 :Int32;
  state @2 :State;
  timeInState @3 :Float64;
  functions @4 :List(Function);
  peers @5 :List(Peer);
  oldestCalls @6 :List(Call);
  lost @7 :List(Loss);
  waits @8 :List(Wait);
  unobservedFailures @9 :UInt64;
  incarnation @10 :Int32;
  leader @11 :Int32 = -1;
  isElastic @12 :Bool;
  openStreams @13 :UInt64;
  oldestStreams @14 :List(Stream);
  called @15 :List(CalledFunction);
}
