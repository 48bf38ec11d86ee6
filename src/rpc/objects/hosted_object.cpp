#include "rpc/objects/hosted_object.h"

#include <vector>

#include "rpc/calls/incoming_call.h"
#include "rpc/own_calls.h"

namespace rollcall::detail {
namespace {

thread_local const std::uint64_t* running_object_id = nullptr;

Refusal given_up() { return {ErrorCode::cancelled, "its caller gave up on it before its turn"}; }

}  // namespace

// A call that could not run when it came.
class HostedObject::Pending : public std::enable_shared_from_this<Pending> {
 public:
  Pending(Handler& method, const Reader& arguments) : method_(method), arguments_(arguments) {}

  void run(HostedObject& object) {
    // Let go of here, as the call owns this through its result.
    const std::shared_ptr<IncomingCall> call = std::move(call_);
    if (call->is_cancelled()) {
      const bool is_late = Clock::now() >= call->header().deadline;
      return refuse(is_late ? Refusal(ErrorCode::timeout, "it timed out before its turn") : given_up());
    }
    try {
      const IncomingCall::Entered entered(call.get());
      deferred = object.run_method(method_, arguments_, result);
      if (deferred) {
        return deferred->state().when_done(make_task([self = shared_from_this()] { self->done.set(); }));
      }
    } catch (...) {
      const Reply failure = reply_for_handler_exception(arguments_);
      return refuse(Refusal(*failure.error, std::string(failure.payload.text())));
    }
    done.set();
  }

  void refuse(const Refusal& refusal) {
    call_.reset();
    done.fail(std::make_exception_ptr(refusal));
  }

  ValueState<void> done{Pool::current()->weak_from_this()};
  Payload result;
  std::unique_ptr<DeferredResult> deferred;

 private:
  std::shared_ptr<IncomingCall> call_ = IncomingCall::share_current();
  Handler& method_;
  Reader arguments_;
};

// The result of a call that waits for its turn, or whose method returned a future. It keeps the object alive.
class HostedObject::Result final : public DeferredResult {
 public:
  Result(std::shared_ptr<HostedObject> object, std::shared_ptr<Pending> pending)
      : object_(std::move(object)), pending_(std::move(pending)) {}
  Result(std::shared_ptr<HostedObject> object, std::unique_ptr<DeferredResult> deferred)
      : object_(std::move(object)), deferred_(std::move(deferred)) {}

  State& state() const override { return pending_ ? pending_->done : deferred_->state(); }

  Payload encode() const override {
    if (!pending_) return deferred_->encode();
    if (pending_->done.error()) std::rethrow_exception(pending_->done.error());
    return pending_->deferred ? pending_->deferred->encode() : std::move(pending_->result);
  }

 private:
  const std::shared_ptr<HostedObject> object_;
  const std::shared_ptr<Pending> pending_;
  const std::unique_ptr<DeferredResult> deferred_;
};

std::shared_ptr<void>& current_object() {
  thread_local std::shared_ptr<void> object;
  return object;
}

bool HostedObject::runs_on_this_thread(std::uint64_t id) {
  return running_object_id != nullptr && *running_object_id == id;
}

void HostedObject::set_value(std::shared_ptr<void> value) {
  const Lock lock(mutex_);
  value_ = std::move(value);
}

std::unique_ptr<DeferredResult> HostedObject::call(const Turn& turn, int caller, Handler& method,
                                                   Reader& arguments, Payload& result) {
  Lock lock(mutex_);
  // A lost caller's calls are cancelled before its streams end, so none is left waiting here.
  if (!value_ || IncomingCall::current()->is_cancelled()) throw given_up();
  Stream& stream = stream_of(turn, caller);
  if (turn.number < stream.next || stream.early.contains(turn.number)) throw given_up();
  if (busy_ || turn.number != stream.next) {
    auto pending = std::make_shared<Pending>(method, arguments);
    stream.early.emplace(turn.number, pending);
    advance(stream);
    start_next();
    return std::make_unique<Result>(shared_from_this(), std::move(pending));
  }
  busy_ = true;
  ++stream.next;
  advance(stream);
  lock.unlock();
  const auto end = [](HostedObject* object) { object->end_turn(); };
  const std::unique_ptr<HostedObject, decltype(end)> in_turn(this);
  std::unique_ptr<DeferredResult> deferred = run_method(method, arguments, result);
  return deferred ? std::make_unique<Result>(shared_from_this(), std::move(deferred)) : nullptr;
}

std::unique_ptr<DeferredResult> HostedObject::run_method(Handler& method, Reader& arguments,
                                                         Payload& result) {
  const auto leave = [](const std::uint64_t*) { running_object_id = nullptr; };
  const std::unique_ptr<const std::uint64_t, decltype(leave)> entered(running_object_id = &id_);
  current_object() = std::shared_ptr<void>(std::shared_ptr<void>(), value_.get());  // Owns nothing.
  return method.run(arguments, result);
}

void HostedObject::skip(const Turn& turn, int caller) {
  const Lock lock(mutex_);
  Stream& stream = stream_of(turn, caller);
  if (turn.number >= stream.next) stream.early.emplace(turn.number, nullptr);
  advance(stream);
  start_next();
}

HostedObject::Stream& HostedObject::stream_of(const Turn& turn, int caller) {
  Stream& stream = streams_[{turn.hold, turn.stream}];
  stream.caller = caller;
  if (turn.floor > stream.next) {
    stream.next = turn.floor;
    advance(stream);
    start_next();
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
  if (!busy_ && !ready_.empty()) busy_ = post_to(*pool_, [self = shared_from_this()] { self->run_next(); });
}

void HostedObject::run_next() {
  Lock lock(mutex_);
  const std::shared_ptr<Pending> pending = std::move(ready_.front());
  ready_.pop_front();
  lock.unlock();
  pending->run(*this);
  end_turn();
}

void HostedObject::end_turn() {
  const Lock lock(mutex_);
  busy_ = false;
  start_next();
}

template <class Predicate>
void HostedObject::end_streams(Predicate is_meant) {
  std::vector<std::shared_ptr<Pending>> refused;
  Lock lock(mutex_);
  std::erase_if(streams_, [&](const Streams::value_type& entry) {
    if (!is_meant(entry.first.first, entry.second.caller)) return false;
    for (const auto& [number, pending] : entry.second.early) {
      if (pending) refused.push_back(pending);
    }
    return true;
  });
  lock.unlock();
  for (const std::shared_ptr<Pending>& pending : refused) pending->refuse(given_up());
}

void HostedObject::end_streams_of_hold(std::uint64_t hold) {
  end_streams([hold](std::uint64_t of_hold, int) { return of_hold == hold; });
}

void HostedObject::end_streams_of_caller(int rank) {
  end_streams([rank](std::uint64_t, int caller) { return caller == rank; });
}

void HostedObject::destroy() {
  end_streams([](std::uint64_t, int) { return true; });
  std::shared_ptr<void> value;  // Destroyed after the lock is released.
  const Lock lock(mutex_);
  value.swap(value_);
}

}  // namespace rollcall::detail
