#pragma once

#include <memory>

#include "rpc/calls/dispatcher.h"
#include "rpc/calls/link.h"
#include "rpc/transports/byte_stream.h"

// The transports that need no event loop.
namespace rollcall::detail {

/// Gives a link a lane over this stream. Throws `unavailable` if it cannot be watched.
void open_calling_lane(std::unique_ptr<ByteStream> stream, const std::shared_ptr<Link>& link);

/// Serves the calls that arrive on this stream, until it ends. Throws the same.
void open_serving_lane(std::unique_ptr<ByteStream> stream, Dispatcher& dispatcher, const WorkerInfo& caller,
                       int incarnation);

/// Gives a worker's link to itself a way into its own dispatcher. Its calls' arguments must be flat.
void open_local_transport(Callee self, Dispatcher& dispatcher);

}  // namespace rollcall::detail
