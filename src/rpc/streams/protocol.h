#pragma once

#include <rollcall/detail/signature.h>

#include "rpc/calls/pull_function.h"

// A stream between workers is made of calls by its consumer. The call that opens it has an empty result, and
// its id is the stream's id on that connection. A stream ends with its connection. docs/internals/streams.md
// has the details.
namespace rollcall::detail {

/// kPullFunction takes the id, and answers with the next Batch as soon as there is an item. The consumer has
/// one such call open at a time, which is all the flow control that there is.
inline const Signature& pull_signature() {
  static const Signature* const signature = new Signature({"u64"}, "batch");
  return *signature;
}

/// Stops the producer of the stream with that id, if there is one.
void close_stream(std::uint64_t id);

/// Whether this thread works for a call that has returned a stream, as a generator does.
bool is_producing_stream();

/// For such a thread: cancels a read of another stream once its own has been stopped. A relay would otherwise
/// wait for an item that nobody wants.
void cancel_with_own_stream(const std::shared_ptr<FutureState>& read);

}  // namespace rollcall::detail
