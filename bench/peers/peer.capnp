@0xe90b5da4a0f908fe;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("bench");

interface Peer {
  add @0 (a :Int32, b :Int32) -> (sum :Int32);
  put @1 (array :Data) -> (checksum :UInt32);
  get @2 (index :Int32) -> (array :Data);
}
