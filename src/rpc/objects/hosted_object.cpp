#include "rpc/objects/hosted_object.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "rpc/calls/session.h"

namespace rollcall::detail {
namespace {

thread_local HostedObject* object_in_turn = nullptr;

void refuse_turn(IncomingCall& call) {
  call.session().refuse(call,
                        Reply::failure(ErrorCode::cancelled, "its caller gave up on it before its turn"));
}

}  // namespace

// The future that a method returned. It keeps the object alive.
class HostedObject::Result final : public DeferredResult {
 public:
  Result(std::shared_ptr<HostedObject> object, std::unique_ptr<DeferredResult> deferred)
      : object_(std::move(object)), deferred_(std::move(deferred)) {}

  FutureState& state() const override { return deferred_->state(); }
  Payload encode(IncomingCall& call) const override { return deferred_->encode(call); }

 private:
  const std::shared_ptr<HostedObject> object_;
  const std::unique_ptr<DeferredResult> deferred_;
};

std::shared_ptr<void>& current_object() {
  thread_local std::shared_ptr<void> object;
  return object;
}

HostedObject::~HostedObject() {
  end_streams([](std::uint64_t, ProcessId) { return true; });
}

bool HostedObject::runs_on_this_thread(std::uint64_t id) {
  return object_in_turn != nullptr && object_in_turn->id_ == id;
}

void HostedObject::set_value(std::shared_ptr<void> value) {
  const MutexLock lock(mutex_);
  value_ = std::move(value);
}

std::shared_ptr<void> HostedObject::value() {
  const MutexLock lock(mutex_);
  return value_;
}

void HostedObject::enqueue(const StreamPosition& position, std::shared_ptr<IncomingCall> call) {
  MutexLock lock(mutex_);
  // A lost caller's calls are cancelled before its streams end, so none is left waiting here.
  Stream* const stream =
      value_ && !call->was_cancelled() ? &stream_of(position, call->session().caller_process()) : nullptr;
  if (stream == nullptr || position.number < stream->next || stream->early.contains(position.number)) {
    start_next();
    lock.unlock();
    return refuse_turn(*call);
  }
  stream->early.emplace(position.number, std::move(call));
  advance(*stream);
  if (!std::exchange(busy_, true)) return run_next(lock);
  if (ready_.size() > 2 * size_when_swept_) sweep_cancelled(lock);
}

// Calls that time out behind a method that blocks would otherwise pile up.
void HostedObject::sweep_cancelled(Lock& lock) {
  const auto cancelled = std::stable_partition(ready_.begin(), ready_.end(),
                                               [](const Call& call) { return !call->was_cancelled(); });
  const std::vector<Call> swept(cancelled, ready_.end());
  ready_.erase(cancelled, ready_.end());
  size_when_swept_ = ready_.size();
  lock.unlock();
  for (const Call& call : swept) refuse_turn(*call);
}

std::unique_ptr<DeferredResult> HostedObject::run_method(Handler& method, Reader& arguments,
                                                         Payload& result) {
  HostedObject* const object = object_in_turn;
  if (object == nullptr) {
    throw Refusal(
        ErrorCode::unavailable,
        "there is no such object: the reference is from another job, or the call that brought it failed");
  }
  current_object() = std::shared_ptr<void>(std::shared_ptr<void>(), object->value_.get());  // Owns nothing.
  std::unique_ptr<DeferredResult> deferred = method.run(arguments, result);
  return deferred ? std::make_unique<Result>(object->shared_from_this(), std::move(deferred)) : nullptr;
}

void HostedObject::skip(const StreamPosition& position, ProcessId caller) {
  const MutexLock lock(mutex_);
  Stream& stream = stream_of(position, caller);
  if (position.number >= stream.next) stream.early.emplace(position.number, nullptr);
  advance(stream);
  start_next();
}

HostedObject::Stream& HostedObject::stream_of(const StreamPosition& position, ProcessId caller) {
  Stream& stream = streams_[{position.hold, position.stream}];
  stream.caller = caller;
  if (position.floor > stream.next) {
    stream.next = position.floor;
    advance(stream);
  }
  return stream;
}

void HostedObject::advance(Stream& stream) {
  while (!stream.early.empty() && stream.early.begin()->first <= stream.next) {
    auto first = stream.early.extract(stream.early.begin());
    if (first.key() == stream.next) ++stream.next;
    if (first.mapped()) ready_.push_back(std::move(first.mapped()));
  }
}

void HostedObject::start_next() {
  if (busy_ || ready_.empty()) return;
  busy_ = post_to(*pool_, [self = shared_from_this()] {
    MutexLock lock(self->mutex_);
    self->run_next(lock);
  });
}

HostedObject::Call HostedObject::take_next() {
  while (!ready_.empty()) {
    Call call = std::move(ready_.front());
    ready_.pop_front();
    Session* const session = &call->session();
    const auto resume = [&] {
      return make_task([self = shared_from_this(), session] { self->resume_calls_of(session); });
    };
    if (!held_back_.contains(session) && !session->hold_back(call->header().id, resume)) return call;
    held_back_[session].push_back(std::move(call));
  }
  return nullptr;
}

void HostedObject::resume_calls_of(const Session* session) {
  const MutexLock lock(mutex_);
  const auto held = held_back_.extract(session);
  ready_.insert(ready_.begin(), std::move_iterator(held.mapped().begin()),
                std::move_iterator(held.mapped().end()));
  start_next();
}

// For the thread that has set busy_.
void HostedObject::run_next(Lock& lock) {
  if (Call call = take_next()) {
    lock.unlock();
    object_in_turn = this;
    call->start(false);
    object_in_turn = nullptr;
    call.reset();
    lock.lock();
  }
  busy_ = false;
  start_next();
}

template <class Predicate>
void HostedObject::end_streams(Predicate is_meant) {
  std::vector<Call> refused;
  MutexLock lock(mutex_);
  std::erase_if(streams_, [&](const Streams::value_type& entry) {
    if (!is_meant(entry.first.first, entry.second.caller)) return false;
    for (const auto& [number, call] : entry.second.early) {
      if (call) refused.push_back(call);
    }
    return true;
  });
  lock.unlock();
  for (const Call& call : refused) refuse_turn(*call);
}

void HostedObject::end_streams_of_hold(std::uint64_t hold) {
  end_streams([hold](std::uint64_t of_hold, ProcessId) { return of_hold == hold; });
}

void HostedObject::end_streams_of_caller(ProcessId process) {
  end_streams([process](std::uint64_t, ProcessId caller) { return caller == process; });
}

}  // namespace rollcall::detail
