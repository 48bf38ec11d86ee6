@0xe8761ad5eb8dff2c;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::test");

struct Note {
  title @0 :Text;
  scores @1 :List(Float32);
  reply @2 :Note;
}
