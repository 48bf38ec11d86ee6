# The exchange that opens every store, control and lane connection. docs/wire-formats.md gives the order.
@0xb9ebc206327a91f6;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::wire");

const handshakeVersion :UInt32 = 1;

enum Purpose {
  store @0;
  control @1;
  lane @2;
}

struct Failure {
  code @0 :UInt16;  # The position in rollcall::ErrorCode, from 0.
  message @1 :Text;
  worker @2 :Text;  # The name of the worker at fault, if any.
  function @3 :Text;  # The name of the function whose call failed, if any.
  cause @4 :Failure;  # The failure that escaped a handler, if that is what this one reports.
}

struct HandshakeStep {
  version @0 :UInt32;

  # Steps 1 (client) and 2 (server).
  nonce @1 :Data;
  hasToken @2 :Bool;
  hasTls @9 :Bool;  # Also over a Unix socket, which is not encrypted: a proxy must agree with its clients.

  # Step 1.
  purpose @3 :Purpose;
  job @4 :Data;  # Null from a client that belongs to no job.
  rank @5 :Int32;
  incarnation @8 :Int32;

  # Steps 3 (client) and 4 (server), which are sent only with a token.
  proof @6 :Data;

  # From the server, in place of step 2 or 4. It then closes the connection.
  refusal @7 :Failure;
}
