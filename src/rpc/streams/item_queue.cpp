#include "rpc/streams/item_queue.h"

#include <rollcall/codec.h>

#include "rpc/exec/pool.h"

namespace rollcall::detail {
namespace {

class ItemArrival final : public LocalState {
  std::shared_ptr<Pool> describe(Awaited& awaited) override {
    awaited = {"stream", "for a generator or Channel of its own to give an item", -1, awaited.blocks_handler};
    return Pool::nearest(nullptr);
  }
};

}  // namespace

std::shared_ptr<FutureState> ItemQueue::request() {
  MutexLock lock(mutex_);
  if (batch_.count != 0 || has_ended_) return nullptr;
  if (awaited_) return awaited_;
  const std::shared_ptr<FutureState> arrival = awaited_ = std::make_shared<ItemArrival>();
  wake_producer(lock);
  return arrival->is_done() ? nullptr : arrival;
}

Batch ItemQueue::take() {
  MutexLock lock(mutex_);
  if (batch_.count == 0 && failure_) std::rethrow_exception(failure_);
  Batch taken = std::exchange(batch_, {});
  taken.is_last = has_ended_ && !failure_;
  has_half_an_item_ = false;
  wake_producer(lock);
  return taken;
}

void ItemQueue::add(ItemToWrite item) {
  const std::size_t start = batch_.bytes.size();
  try {
    Writer out(batch_.bytes, false);
    item.write(out, item.item);
  } catch (...) {
    if (batch_.count == 0) batch_.bytes = Payload();
    has_half_an_item_ = batch_.count != 0;
    throw;
  }
  batch_.start_of_last_item = start;
  ++batch_.count;
}

void ItemQueue::wake_consumer() {
  if (!awaited_) return;
  const std::shared_ptr<FutureState> arrival = std::exchange(awaited_, nullptr);
  arrival->claim();
  arrival->publish();
}

void ItemQueue::end(std::exception_ptr failure) {
  MutexLock lock(mutex_);
  if (std::exchange(has_ended_, true)) return;
  failure_ = std::move(failure);
  wake_consumer();
  wake_producer(lock);
}

void ItemQueue::stop(std::exception_ptr reason, bool keeps_items) {
  Batch dropped;  // After the lock is released, since a Buffer's owner is user code.
  MutexLock lock(mutex_);
  is_stopped_ = true;
  if (!keeps_items) dropped = std::exchange(batch_, {});
  if (!std::exchange(has_ended_, true) || dropped.count != 0) failure_.swap(reason);
  wake_consumer();
  wake_producer(lock);
}

}  // namespace rollcall::detail
