#pragma once

#include "membership/events.h"
#include "schema/worker.capnp.h"

// Pings and their answers, in Cap'n Proto. Reading throws a kj exception if a message is malformed.
namespace rollcall::detail {

void write_ping(wire::Worker::PingParams::Builder out, const Ping& ping);
Ping read_ping(wire::Worker::PingParams::Reader in);

void write_ping_answer(wire::Worker::PingResults::Builder out, const PingAnswer& answer);
PingAnswer read_ping_answer(wire::Worker::PingResults::Reader in);

}  // namespace rollcall::detail
