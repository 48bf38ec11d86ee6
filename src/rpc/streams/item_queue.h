#pragma once

#include <rollcall/detail/stream_state.h>

#include "base/mutex.h"
#include "rpc/streams/stream_source.h"

namespace rollcall::detail {

/// What generators and channels have in common: the batch that is being filled, and how the stream has ended.
class ItemQueue : public StreamSource {
 public:
  std::shared_ptr<FutureState> request() override;
  Batch take() override;
  void stop(std::exception_ptr reason, bool keeps_items) override;

  /// The producer's end of the stream, after its items. Null for a success. Only the first call counts.
  void end(std::exception_ptr failure);

 protected:
  using Lock = std::unique_lock<std::mutex>;

  /// After a batch has been taken or asked for, or the stream has ended. It releases the lock.
  virtual void wake_producer(Lock& lock) ROLLCALL_REQUIRES(mutex_) = 0;

  /// Throws what the item's codec throws. The batch then counts as full, since nothing can follow half an
  /// item.
  void add(ItemToWrite item) ROLLCALL_REQUIRES(mutex_);

  void wake_consumer() ROLLCALL_REQUIRES(mutex_);

  bool is_full() const ROLLCALL_REQUIRES(mutex_) {
    return batch_.count >= Batch::kMostItems || batch_.bytes.size() >= most_bytes_ || has_half_an_item_;
  }
  bool has_items() const ROLLCALL_REQUIRES(mutex_) { return batch_.count != 0; }
  bool is_awaited() const ROLLCALL_REQUIRES(mutex_) { return awaited_ != nullptr; }

  Mutex mutex_;  // An item's codec runs under it, so the control and timer threads never take it.
  std::uint64_t most_bytes_ ROLLCALL_GUARDED_BY(mutex_) = Batch::kMostBytes;
  bool has_ended_ ROLLCALL_GUARDED_BY(mutex_) = false;
  bool is_stopped_ ROLLCALL_GUARDED_BY(mutex_) = false;

 private:
  Batch batch_ ROLLCALL_GUARDED_BY(mutex_);
  bool has_half_an_item_ ROLLCALL_GUARDED_BY(mutex_) = false;
  std::exception_ptr failure_ ROLLCALL_GUARDED_BY(mutex_);
  std::shared_ptr<FutureState> awaited_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
