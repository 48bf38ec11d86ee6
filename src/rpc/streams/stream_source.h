#pragma once

#include <rollcall/detail/future_state.h>

#include <exception>
#include <memory>

#include "rpc/streams/batch.h"

namespace rollcall::detail {

class IncomingCall;

/// Where a stream's items come from: a generator, a channel or another worker. One consumer at a time calls
/// request() and take(), and stop() is safe for any thread.
class StreamSource {
 public:
  virtual ~StreamSource() = default;

  /// Returns null if take() may be called now, and otherwise a state that is done when it may.
  virtual std::shared_ptr<FutureState> request() = 0;

  /// The next batch, which is empty only if it is the last. Throws the stream's failure.
  virtual Batch take() = 0;

  /// Ends production. Unless the stream has ended by itself, take() then throws `reason`: after the items
  /// that are there if it `keeps_items`. It may run user code.
  virtual void stop(std::exception_ptr reason, bool keeps_items) = 0;

  virtual bool is_generator() const { return false; }

  /// Says that the consumer is the remote caller of `call`, and that a batch should have `most_bytes` at
  /// most. The source keeps `call` for as long as the function's code may run.
  virtual void serve(const std::shared_ptr<IncomingCall>& /*call*/, std::uint64_t /*most_bytes*/) {}

  /// Says who reads, which decides whether shutdown() waits for the stream. `by_pool` is true for a handler
  /// or continuation. `pending` is the future that waits for an item, if there is one.
  virtual void note_read(bool /*by_pool*/, const std::shared_ptr<FutureState>& /*pending*/) {}
};

}  // namespace rollcall::detail
