#include <rollcall/coroutine.h>

#include "base/fork.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/streams/item_queue.h"
#include "rpc/streams/stream_reader.h"

namespace rollcall::detail {

/// Runs a coroutine that yields items. The thread that clears `is_paused_` owns the coroutine, until it
/// pauses again or is destroyed. A generator that has been stopped is destroyed where it is next suspended.
class Generator final : public ItemQueue, public std::enable_shared_from_this<Generator> {
 public:
  explicit Generator(std::coroutine_handle<> coroutine) : coroutine_(coroutine) {}

  void serve(const std::shared_ptr<IncomingCall>& call, std::uint64_t most_bytes) override {
    MutexLock lock(mutex_);
    most_bytes_ = most_bytes;
    if (!has_ended_) call_ = call;
    wake_producer(lock);
  }

  bool is_generator() const override { return true; }

  /// Returns whether more items are wanted now.
  bool yield(ItemToWrite item) {
    if (process_.is_inherited()) end_forked_task();
    const MutexLock lock(mutex_);
    if (has_ended_) return false;
    // Only an item that could not be encoded leaves a running generator with a full batch.
    if (is_full())
      throw Error(ErrorCode::invalid_argument, "a stream cannot go on after an item that failed");
    add(item);
    if (call_) wake_consumer();
    return wants_items();
  }

  /// Returns false if the coroutine is to go on after all.
  bool pause() {
    MutexLock lock(mutex_);
    if (!has_ended_) {
      // A local consumer is woken only now, so that the coroutine is suspended if that consumer drops it.
      if (has_items()) wake_consumer();
      return is_paused_ = !wants_items();
    }
    lock.unlock();
    finish(nullptr);
    return true;
  }

  /// Destroys the coroutine, and then lets go of what it could refer to.
  void finish(std::exception_ptr failure) {
    const std::shared_ptr<Generator> self = shared_from_this();
    MutexLock lock(mutex_);
    std::shared_ptr<IncomingCall> call = call_;
    lock.unlock();
    {
      const TaskContext::Entered entered(call ? call.get() : TaskContext::current());
      coroutine_.destroy();
    }
    end(std::move(failure));
    lock.lock();
    call_.reset();
  }

  /// A coroutine of its own does the waiting, so that the worker deals with it like any other when it leaves.
  static Future<void> resume_after(std::shared_ptr<Generator> self, std::shared_ptr<FutureState> awaited) {
    const auto abandon = [](Generator* generator) {
      generator->finish(std::make_exception_ptr(Error(
          ErrorCode::not_initialized, "the generator was destroyed, because its worker has left the job")));
    };
    std::unique_ptr<Generator, decltype(abandon)> unless_resumed(self.get(), abandon);
    co_await Completion{{}, awaited};
    if (self->has_ended()) awaited->observe();
    unless_resumed.release()->resume();
  }

 private:
  struct Completion : std::suspend_always {
    void await_suspend(std::coroutine_handle<CoroutinePromise<void>> waiter) const {
      const std::shared_ptr<FutureState> kept = awaited;  // The waiter may end before the call below returns.
      waiter.promise().resume_when_done(kept, waiter);
    }

    const std::shared_ptr<FutureState>& awaited;
  };

  // For a remote consumer it runs ahead. A local one may free the arguments as soon as it stops reading.
  bool wants_items() const ROLLCALL_REQUIRES(mutex_) {
    return call_ ? !is_full() : is_awaited() && !has_items();
  }

  bool has_ended() {
    const MutexLock lock(mutex_);
    return has_ended_;
  }

  void wake_producer(Lock& lock) override ROLLCALL_REQUIRES(mutex_) {
    const bool is_due = is_paused_ && (has_ended_ || wants_items());
    if (is_due) is_paused_ = false;
    const std::shared_ptr<Pool> pool =
        is_due && call_ ? call_->session().dispatcher().pool().shared_from_this() : nullptr;
    lock.unlock();
    if (!is_due) return;
    if (!pool) return resume();
    Pool::post_anywhere(pool, make_task([self = shared_from_this(), pool] {
                          pool->poller().flush_delayed();
                          self->resume();
                        }));
  }

  void resume() {
    MutexLock lock(mutex_);
    const bool has_ended = has_ended_;
    const std::shared_ptr<IncomingCall> call = call_;
    lock.unlock();
    if (has_ended) return finish(nullptr);
    const TaskContext::Entered entered(call ? call.get() : TaskContext::current());
    coroutine_.resume();
  }

  const ProcessTag process_;
  const std::coroutine_handle<> coroutine_;
  bool is_paused_ ROLLCALL_GUARDED_BY(mutex_) = true;
  std::shared_ptr<IncomingCall> call_ ROLLCALL_GUARDED_BY(mutex_);  // Null unless the consumer is remote.
};

std::shared_ptr<StreamReader> GeneratorBase::open(std::coroutine_handle<> coroutine) {
  generator_ = std::make_shared<Generator>(coroutine);
  return std::make_shared<StreamReader>(generator_);
}

GeneratorBase::Pause GeneratorBase::yield(ItemToWrite item) { return {*this, generator_->yield(item)}; }

bool GeneratorBase::pause() noexcept { return generator_->pause(); }

void GeneratorBase::finish() noexcept { generator_->finish(std::move(failure_)); }

void GeneratorBase::resume_when_done(const std::shared_ptr<FutureState>& awaited, std::coroutine_handle<>) {
  Generator::resume_after(generator_, awaited);
}

}  // namespace rollcall::detail
