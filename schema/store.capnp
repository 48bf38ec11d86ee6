# What a store's client and server say after the handshake. Each message is followed by raw byte strings, whose
# lengths it lists. docs/internals/stores.md says what each operation takes and gives.
@0xd3f1a7c58e4b9260;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::wire");

const storeVersion :UInt16 = 1;

enum StoreOperation {
  ping @0;
  set @1;
  get @2;
  wait @3;
  cancel @4;
  missing @5;
  add @6;
  compareSet @7;
  append @8;
  erase @9;
  list @10;
  count @11;
  stats @12;
  address @13;
}

struct StoreRequest {
  version @0 :UInt16;
  id @1 :UInt64;  # Chosen by the client. A cancel has that of the request which it ends.
  operation @2 :StoreOperation;
  number @3 :Int64;
  keyCount @4 :UInt32;  # The first strings are keys, the rest values.
  sizes @5 :List(UInt32);
}

enum StoreOutcome {
  done @0;
  unchanged @1;  # A compareSet stored nothing, or a get found the revision that it named.
  cancelled @2;
  failed @3;  # The number is a position in rollcall::ErrorCode, and the one string says why.
}

struct StoreReply {
  id @0 :UInt64;
  outcome @1 :StoreOutcome;
  number @2 :Int64;
  numbers @3 :List(UInt64);
  sizes @4 :List(UInt32);
}
