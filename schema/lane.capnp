# What a lane carries: a run of Frame messages in standard stream framing. The lane's version is the job's
# protocol version. docs/wire-formats.md gives the rules.
@0xc709edf3a9b966c1;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::wire");

struct Frame {
  entries @0 :List(Entry);

  # The payloads of those entries that carry theirs inline, back to back.
  data @1 :Data;
}

struct Entry {
  enum Kind {
    call @0;
    reply @1;

    # The caller no longer wants the result. The call is still answered.
    cancel @2;

    # The next `size` bytes of the payload that is arriving in pieces follow the frame, raw. It is the last entry.
    piece @3;

    # The payload will never be whole. A call is then answered as cancelled; for a reply, this is that answer.
    abandon @4;

    # From the callee: the caller may send `id` bytes more of calls under 64 KiB, or of larger ones.
    smallCredit @5;
    largeCredit @6;

    # From the callee, which is short of descriptors: the caller should close the lane if it has no call on it.
    pleaseClose @7;

    # Arrays in shared memory that belong to the call or reply `id`, which follows without them. The payload has six
    # 64-bit numbers for each.
    shared @8;

    # The sender will send nothing more of the shared segment `id`.
    forgetSegment @9;

    # From the callee: a result that the caller is about to ask for, and need not if it has this. `id` names it.
    early @10;
  }

  kind @0 :Kind;
  id @1 :UInt64;
  size @2 :UInt64;  # Of the whole payload, or of this piece.

  # The payload is not inline. Only one such payload is under way at a time.
  inPieces @3 :Bool;

  # For a reply: 0, or 1 plus the position in rollcall::ErrorCode, in which case the payload is a framed Failure.
  failure @4 :UInt16;

  # For a call: the 64-bit FNV-1a hashes of the function's name and of its signature.
  function @5 :UInt64;
  signature @6 :UInt64;
  timeoutNanoseconds @7 :UInt64;  # 0 for none.

  # For a reply: the call never reached the callee's queue, so the caller has its credit back.
  tookNoCredit @8 :Bool;

  # The whole payload follows the frame, raw and padded to 8 bytes. It is the last entry.
  followsFrame @9 :Bool;
}
