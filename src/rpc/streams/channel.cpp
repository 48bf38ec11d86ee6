#include <condition_variable>

#include "base/fork.h"
#include "base/text.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/calls/timings.h"
#include "rpc/streams/item_queue.h"
#include "rpc/streams/stream_reader.h"

namespace rollcall::detail {

class ChannelQueue final : public ItemQueue {
 public:
  void claim_stream() {
    if (!has_stream_.exchange(true)) return;
    throw Error(ErrorCode::invalid_argument,
                "this Channel's stream() has been taken already; a stream has one consumer");
  }

  void serve(const std::shared_ptr<IncomingCall>& call, std::uint64_t most_bytes) override {
    const WorkerInfo& caller = call->session().caller();
    const MutexLock lock(mutex_);
    most_bytes_ = most_bytes;
    pool_ = call->session().dispatcher().pool().weak_from_this();
    awaited_consumer_ = {"stream",
                         concat("for ", describe_worker(caller.name, caller.rank), " to read the stream of ",
                                quote(call->lease().entry->name)),
                         caller.rank};
  }

  bool push(ItemToWrite item) {
    MutexLock lock(mutex_);
    while (!may_push()) {
      lock.unlock();
      await_room();
      lock.lock();
    }
    if (is_stopped_) return false;
    if (has_ended_)
      throw Error(ErrorCode::invalid_argument, "cannot push to a Channel after close() or fail()");
    add(item);
    wake_consumer();
    return true;
  }

 private:
  bool may_push() const ROLLCALL_REQUIRES(mutex_) { return has_ended_ || !is_full(); }

  void wake_producer(Lock& lock) override ROLLCALL_REQUIRES(mutex_) {
    changed_.notify_all();
    lock.unlock();
  }

  void await_room() {
    MutexLock lock(mutex_);
    const std::shared_ptr<Pool> pool = Pool::nearest(pool_.lock());
    Awaited awaited = awaited_consumer_;
    lock.unlock();
    awaited.blocks_handler = Pool::current() != nullptr;
    if (pool) pool->poller().flush_delayed();
    const Pool::Blocked blocked(false);
    BlockingWait wait(std::move(awaited), pool ? &pool->waits() : nullptr);
    MutexLock waiting(mutex_);
    while (!wait.interruptibly_until(
        changed_, waiting, [this]() ROLLCALL_REQUIRES(mutex_) { return may_push(); },
        Clock::now() + kStarvationCheckInterval)) {
      Pool::throw_if_starved();
    }
  }

  std::atomic<bool> has_stream_{false};
  std::condition_variable changed_;
  std::weak_ptr<Pool> pool_ ROLLCALL_GUARDED_BY(mutex_);
  Awaited awaited_consumer_ ROLLCALL_GUARDED_BY(mutex_){
      "stream", "for room in a Channel whose stream no call has returned yet"};
};

ChannelState::ChannelState() : queue_(std::make_shared<ChannelQueue>()) {}

ChannelState::~ChannelState() {
  if (process_.is_inherited()) {
    leak(queue_);
    return;
  }
  queue_->end(std::make_exception_ptr(
      Error(ErrorCode::cancelled, "the Channel was dropped without close() or fail()")));
}

ChannelQueue& ChannelState::queue() const {
  if (process_.is_inherited()) throw inherited_error("this Channel");
  return *queue_;
}

std::shared_ptr<StreamReader> ChannelState::open() {
  queue().claim_stream();
  return std::make_shared<StreamReader>(queue_);
}

bool ChannelState::push(ItemToWrite item) { return queue().push(item); }

void ChannelState::close() { queue().end(nullptr); }

void ChannelState::fail(std::exception_ptr failure) {
  if (!failure) throw Error(ErrorCode::invalid_argument, "Channel::fail was given no exception");
  queue().end(std::move(failure));
}

}  // namespace rollcall::detail
