# The bootstrap interface of every worker's port, in Cap'n Proto's two-party RPC. A client needs nothing but
# these files to call a function; docs/wire-formats.md has an example and the encoding of values.
@0xe0e740fb52ce542c;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::wire");

using import "handshake.capnp".Failure;
using import "stats.capnp".Stats;
using import "worker_info.capnp".Latecomer;
using import "worker_info.capnp".LogEntry;
using import "worker_info.capnp".Loss;
using import "worker_info.capnp".WorkerInfo;

# No payload field is longer than this in a worker's own messages. It accepts messages of up to 8 MiB.
const pieceSize :UInt32 = 1048576;

# A worker that has stopped answering the sender of a ping. The receiver then pings that worker itself.
struct Suspicion {
  rank @0 :Int32;
  incarnation @1 :Int32;
  silenceMilliseconds @2 :UInt32;
  hasExited @3 :Bool;  # The sender has proof of that.
}

# How long ago the receiver of a ping last heard from one of the sender's suspects.
struct SignOfLife {
  rank @0 :Int32;
  incarnation @1 :Int32;
  ageMilliseconds @2 :UInt32;
}

# A request for a place in an elastic job that is running.
struct Applicant {
  rank @0 :Int32;  # -1 leaves it to the job, as an empty name does.
  process @1 :Latecomer;
  waitedMicroseconds @2 :UInt64;  # Since its first request.
}

interface Worker {
  # Says who the worker is. If the job has a token, nothing else works before this has been called twice: the
  # first answer holds only a challenge, and the second call carries a nonce of 16 bytes and the proof
  # HMAC-SHA256(token, "client" + challenge + nonce). The worker's own proof is the same with "server".
  hello @0 (nonce :Data, proof :Data) -> (challenge :Data, proof :Data, info :WorkerInfo, protocol :UInt32);

  # Runs a function. `id` is unique among the connection's open calls; with 0, the worker picks one.
  # `arguments` follows whatever put() has sent under the id.
  call @1 (function :Text, signature :Text, arguments :Data, timeoutNanoseconds :UInt64, id :UInt64)
      -> (failure :Failure, result :Data, resultSize :UInt64, id :UInt64, tookNoCredit :Bool);

  # Sends the next piece of long arguments, of `size` bytes in all, ahead of their call.
  put @2 (id :UInt64, size :UInt64, piece :Data) -> ();

  # Gets the next piece of a result that is longer than what call() returned.
  fetch @3 (id :UInt64) -> (piece :Data);

  # Cancels a call, which is still answered, and drops any pieces that wait under its id.
  cancel @4 (id :UInt64) -> ();

  # What the worker is doing. With `listWorkers`, also the job's table, once the worker has it.
  status @8 (listWorkers :Bool) -> (stats :Stats, workers :List(WorkerInfo));

  # The rest is for the job's own workers.

  # Names the abstract Unix socket for a shared-memory lane. A TCP lane goes to this same port, unannounced.
  openLane @5 () -> (socketName :Text);

  # Answers once there is news that a lane would carry as smallCredit, largeCredit or pleaseClose. A worker that
  # makes its calls through this interface always has one of these open.
  credit @9 () -> (small :UInt64, large :UInt64, pleaseClose :Bool);

  # The heartbeat. Each side sends the entries of the job's log that the other lacks, and so the answer tells a lost
  # sender so. A logIndex of 0 is from a process that has not joined. hasBlockedHandlers says whether any handler
  # here has been waiting for another worker, which a sender without credit wants to know. The lists of losses are
  # for protocol version 1 only.
  #
  # The fields from spreadIndex on are for elastic jobs. spreadIndex is how far the log has reached a worker and all
  # below it in the watch tree, and resignedTerm the last term whose leader has lost the store. A latecomer and a
  # worker in leave() ping the leader until its log lists them, or it gives a refusal.
  ping @6 (losses :List(Loss), logIndex :UInt64, entries :List(LogEntry), suspicions :List(Suspicion),
           spreadIndex :UInt64, resignedTerm :UInt64, isLeaving :Bool, applicant :Applicant)
      -> (losses :List(Loss), gaveUpOnSender :Bool, hasBlockedHandlers :Bool, logIndex :UInt64,
          entries :List(LogEntry), signsOfLife :List(SignOfLife), isDeposed :Bool,
          spreadIndex :UInt64, resignedTerm :UInt64, refusal :Text);

  # Protocol version 1 only.
  suspect @7 (rank :Int32, silenceNanoseconds :UInt64) -> (losses :List(Loss));
}
