#include "rpc/streams/stream_reader.h"

#include "base/fork.h"
#include "rpc/exec/pool.h"
#include "rpc/streams/protocol.h"

namespace rollcall::detail {
namespace {

std::exception_ptr stream_was_cancelled() {
  return std::make_exception_ptr(Error(ErrorCode::cancelled, "the stream was cancelled"));
}

}  // namespace

StreamReader::~StreamReader() {
  if (process_.is_inherited()) {
    leak(source_);
    return;
  }
  cancel();
  for (const Waiter& waiter : waiters_) {
    const std::shared_ptr<LocalState> state = waiter.state.lock();
    if (!state) continue;
    state->observe();
    state->fail(std::make_exception_ptr(
        Error(ErrorCode::cancelled, "the stream was cancelled, because its last handle was dropped")));
  }
}

void StreamReader::require_own_process() const {
  if (process_.is_inherited()) throw inherited_error("this Stream");
}

void StreamReader::cancel() {
  if (process_.is_inherited() || is_cancelled_.exchange(true) || is_handed_over_) return;
  source_->stop(stream_was_cancelled(), false);
}

void StreamReader::note_opened() {
  require_own_process();
  const MutexLock lock(mutex_);
  if (!is_handed_over_ && waiters_.empty()) source_->note_read(Pool::current() != nullptr, nullptr);
}

std::shared_ptr<FutureState> StreamReader::prepare_item() {
  while (!failure_ && !(batch_.count == 0 && batch_.is_last)) {
    if (is_cancelled_) {
      failure_ = stream_was_cancelled();
      break;
    }
    if (batch_.count != 0) break;
    try {
      if (std::shared_ptr<FutureState> arrival = source_->request()) return arrival;
      batch_ = source_->take();
      position_.emplace(batch_.bytes).skip(batch_.start);
    } catch (...) {
      failure_ = std::current_exception();
    }
  }
  return nullptr;
}

std::exception_ptr StreamReader::take_item(PlaceForItem into) {
  if (failure_ || batch_.count == 0 || !position_) return failure_;
  try {
    into.read(*position_, into.place);
    if (--batch_.count == 0) batch_.bytes = Payload();
  } catch (...) {
    failure_ = std::current_exception();  // Where the next item starts is unknown now.
    source_->stop(failure_, false);
  }
  return failure_;
}

void StreamReader::read(PlaceForItem into) {
  require_own_process();
  const bool is_pool_thread = Pool::current() != nullptr;
  for (;;) {
    MutexLock lock(mutex_);
    if (!waiters_.empty()) answer_waiters();
    if (!is_handed_over_) source_->note_read(is_pool_thread, nullptr);
    const std::shared_ptr<FutureState> arrival = prepare_item();
    if (!arrival && waiters_.empty()) {
      if (const std::exception_ptr failure = take_item(into)) rethrow_own_copy(failure);
      return;
    }
    if (!arrival) continue;
    source_->note_read(is_pool_thread, arrival);
    lock.unlock();
    if (is_producing_stream()) return read_through_future(into);
    arrival->wait();
  }
}

void StreamReader::read_later(const std::shared_ptr<LocalState>& state, PlaceForItem into) {
  require_own_process();
  // Whoever awaits a generator must outlive its work, since it may have lent that generator its variables.
  if (source_->is_generator()) state->mark_as_coroutine();
  MutexLock lock(mutex_);
  waiters_.push_back({state, into, Pool::current() != nullptr});
  answer_waiters();
  if (state->is_done()) return;
  if (const std::shared_ptr<FutureState> arrival = watched_.lock()) state->follow(arrival);
  lock.unlock();
  if (!source_->is_generator()) cancel_with_own_stream(state);
}

// Slower than waiting for the source, but it can be cancelled without cancelling the stream.
void StreamReader::read_through_future(PlaceForItem into) {
  const auto state = std::make_shared<LocalState>();
  try {
    read_later(state, into);
    state->wait();
  } catch (...) {
    const MutexLock lock(mutex_);  // So that nothing is being decoded into the caller's variable.
    state->observe();
    state->cancel();
    throw;
  }
  state->throw_failure();
}

void StreamReader::answer_waiters() {
  for (; !waiters_.empty(); waiters_.pop_front()) {
    const Waiter& waiter = waiters_.front();
    const std::shared_ptr<LocalState> state = waiter.state.lock();
    if (!state || state->is_done()) continue;
    if (const std::shared_ptr<FutureState> arrival = prepare_item()) {
      source_->note_read(waiter.is_pool_thread, state);
      state->follow(arrival);
      if (std::exchange(watched_, arrival).lock() == arrival) return;
      return arrival->when_done(make_task([weak = weak_from_this()] {
        const std::shared_ptr<StreamReader> self = weak.lock();
        if (!self) return;
        const MutexLock lock(self->mutex_);
        self->answer_waiters();
      }));
    }
    if (!state->claim()) continue;
    if (!is_handed_over_) source_->note_read(waiter.is_pool_thread || state->has_continuation(), nullptr);
    if (is_cancelled_) state->observe();
    state->publish(take_item(waiter.into));
  }
}

StreamReader::Rest StreamReader::hand_over() {
  require_own_process();
  const MutexLock lock(mutex_);
  answer_waiters();
  if (!waiters_.empty()) {
    throw Error(ErrorCode::invalid_argument, "a stream cannot be returned while a next() of it is pending");
  }
  if (failure_) rethrow_own_copy(failure_);
  batch_.start = batch_.count != 0 && position_ ? batch_.bytes.size() - position_->remaining() : 0;
  is_handed_over_ = true;
  failure_ = std::make_exception_ptr(Error(
      ErrorCode::invalid_argument, "this stream has been returned to a caller; a stream has one consumer"));
  return {std::exchange(batch_, {}), source_};
}

void read_item(StreamReader& reader, PlaceForItem into) { reader.read(into); }

void read_item_later(const std::shared_ptr<StreamReader>& reader, const std::shared_ptr<LocalState>& state,
                     PlaceForItem into) {
  reader->read_later(state, into);
}

void cancel_stream(StreamReader& reader) { reader.cancel(); }

}  // namespace rollcall::detail
