#pragma once

#include <kj/async.h>

namespace rollcall::detail {

/// A condition variable for an event loop: one chain of promises waits until other code on that loop notifies
/// it.
class LoopCondition {
 public:
  kj::Promise<void> wait() {
    auto pair = kj::newPromiseAndFulfiller<void>();
    fulfiller_ = kj::mv(pair.fulfiller);
    return kj::mv(pair.promise);
  }

  /// Does nothing if nobody waits.
  void notify() {
    if (fulfiller_.get() == nullptr) return;
    fulfiller_->fulfill();
    fulfiller_ = nullptr;
  }

 private:
  kj::Own<kj::PromiseFulfiller<void>> fulfiller_;
};

}  // namespace rollcall::detail
