#pragma once

#include <kj/async.h>

namespace rollcall::detail {

/// Where one chain of promises waits for other code on its loop.
class LoopCondition {
 public:
  kj::Promise<void> sleep() {
    auto pair = kj::newPromiseAndFulfiller<void>();
    fulfiller_ = kj::mv(pair.fulfiller);
    return kj::mv(pair.promise);
  }

  /// Does nothing if nobody sleeps.
  void wake() {
    if (fulfiller_.get() == nullptr) return;
    fulfiller_->fulfill();
    fulfiller_ = nullptr;
  }

 private:
  kj::Own<kj::PromiseFulfiller<void>> fulfiller_;
};

}  // namespace rollcall::detail
