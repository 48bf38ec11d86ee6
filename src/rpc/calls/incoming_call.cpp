#include "rpc/calls/incoming_call.h"

#include <rollcall/call_context.h>

#include "base/text.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/objects/references.h"

namespace rollcall {
namespace detail {
namespace {

// A failure that passes up through many nested calls would otherwise grow at each.
constexpr std::size_t kLongestReason = 4096;

thread_local IncomingCall* this_thread_call = nullptr;

Reply reply_for_current_exception(ErrorCode code, std::string_view lead) {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return Reply::failure(refusal.code(), refusal.what());
  } catch (const std::exception& error) {
    return Reply::failure(code, concat(lead, abbreviate(error.what(), kLongestReason)));
  } catch (...) {
    return Reply::failure(code, concat(lead, "something that is not a std::exception"));
  }
}

}  // namespace

Reply reply_for_handler_exception(const Reader& arguments) {
  return arguments.has_failed()
             ? reply_for_current_exception(ErrorCode::invalid_argument, "in its arguments, ")
             : reply_for_current_exception(ErrorCode::remote_exception, "its handler threw: ");
}

IncomingCall::IncomingCall(std::shared_ptr<Session> session, const CallHeader& header, Payload&& arguments)
    : session_(std::move(session)), header_(header), arguments_(std::move(arguments)) {}

IncomingCall* IncomingCall::current() {
  IncomingCall* const call = this_thread_call;
  return call != nullptr && !call->finished_.load(std::memory_order_relaxed) ? call : nullptr;
}

std::shared_ptr<IncomingCall> IncomingCall::share_current() {
  IncomingCall* const call = current();
  return call != nullptr ? call->shared_from_this() : nullptr;
}

IncomingCall::Entered::Entered(IncomingCall* call) : previous_(std::exchange(this_thread_call, call)) {}

IncomingCall::Entered::~Entered() { this_thread_call = previous_; }

void IncomingCall::run() noexcept {
  session_->note_start();
  if (session_->dispatcher().stage() == Dispatcher::Stage::leaving) return abandon();
  if (std::optional<Reply> refusal = check_admission()) return finish(std::move(*refusal));
  run_handler();
}

std::optional<Reply> IncomingCall::check_admission() {
  Dispatcher& dispatcher = session_->dispatcher();
  if (dispatcher.stage() == Dispatcher::Stage::joining) {
    return Reply::failure(ErrorCode::not_initialized, "that worker has not finished joining its job");
  }
  if (dispatcher.stage() != Dispatcher::Stage::serving && session_->caller().rank < 0) {
    return Reply::failure(ErrorCode::not_initialized, "that worker's job is shutting down");
  }
  if (is_cancelled()) {
    return cancelled_ ? Reply::failure(ErrorCode::cancelled, "it was cancelled before it started")
                      : Reply::failure(ErrorCode::timeout, "it timed out before it started");
  }
  lease_ = dispatcher.handlers().start(header_.function, arguments_.size());
  if (lease_.entry == nullptr) {
    return Reply::failure(ErrorCode::unknown_function,
                          "that worker has no function of this name; register it there, or serve it before "
                          "init_rpc or before a barrier");
  }
  const Signature& signature = lease_.entry->handler->signature();
  if (signature.hash != header_.signature) {
    lease_.weight = 0;
    return Reply::failure(ErrorCode::signature_mismatch, concat("its signature there is ", signature.text));
  }
  return std::nullopt;
}

void IncomingCall::run_handler() {
  Pool& pool = session_->dispatcher().pool();
  if (lease_.pace != Handlers::Pace::quick) pool.poller().release_held();
  if (lease_.pace == Handlers::Pace::slow) pool.expect_long_task();
  started_.store(true, std::memory_order_relaxed);
  if (lease_.weight != 0) start_ = Clock::now();
  Reply reply;
  Reader arguments(arguments_);
  try {
    const Entered entered(this);
    deferred_ = lease_.entry->handler->run(arguments, reply.payload);
    if (deferred_) deferred_->state();  // Throws if the future is empty.
  } catch (...) {
    deferred_.reset();
    reply = reply_for_handler_exception(arguments);
  }
  if (lease_.weight != 0) timing_.held_thread = timing_.until_result = Clock::now() - start_;
  if (deferred_) return defer();
  // Freed before the reply, so that the next call can reuse the memory.
  if (arguments_.block() || arguments_.escort()) arguments_ = Payload();
  finish(std::move(reply));
}

void IncomingCall::defer() {
  if (deferred_->state().is_done()) return finish_deferred();
  deferring_handler_ = lease_.entry->handler;
  const std::shared_ptr<IncomingCall> self = shared_from_this();
  Dispatcher& dispatcher = session_->dispatcher();
  // Another thread may end the call, and drop its future, before when_done() has returned.
  const std::shared_ptr<DeferredResult> deferred = deferred_;
  dispatcher.add_deferred(self);
  deferred->state().when_done(make_task([self, dispatcher = dispatcher.weak_from_this()] {
    const std::shared_ptr<Dispatcher> alive = dispatcher.lock();
    if (alive) alive->finish_deferred(*self);
  }));
}

void IncomingCall::finish_deferred() {
  if (lease_.weight != 0) timing_.until_result = Clock::now() - start_;
  Reply reply;
  try {
    reply.payload = deferred_->encode();
  } catch (...) {
    reply = reply_for_current_exception(ErrorCode::remote_exception, "its handler's future failed: ");
  }
  deferred_.reset();
  deferring_handler_.reset();
  arguments_ = Payload();
  finish(std::move(reply));
}

// The arguments stay, since whatever is to complete the future may still be looking at them.
void IncomingCall::abandon() {
  release_handler(true, 0);
  session_->forget(header_.id);
}

void IncomingCall::release_handler(bool failed, std::uint64_t result_bytes) {
  finished_.store(true, std::memory_order_relaxed);
  if (lease_.entry != nullptr)
    session_->dispatcher().handlers().finish(lease_, timing_, failed, result_bytes);
}

void IncomingCall::finish(Reply&& reply) {
  const Dispatcher& dispatcher = session_->dispatcher();
  // The caller did not ask for that cancellation, and must not take half a result for a whole one.
  if (handler_may_have_given_up_ && dispatcher.stage() == Dispatcher::Stage::leaving) return abandon();
  if (!reply.error && reply.payload.size() > dispatcher.max_call_bytes()) {
    reply = Reply::failure(ErrorCode::too_large,
                           too_large_reason("the result", reply.payload.size(), dispatcher.max_call_bytes()));
  }
  release_handler(reply.error.has_value(), reply.payload.size());
  if (reply.payload.escort() || !reply_conditions_.empty()) {
    return answer_with_references(shared_from_this(), std::move(reply), std::move(reply_conditions_));
  }
  session_->answer(header_.id, std::move(reply));
}

}  // namespace detail

WorkerInfo CallContext::caller() const { return call_->session().caller(); }

std::optional<std::chrono::steady_clock::time_point> CallContext::deadline() const {
  const detail::TimePoint time = call_->header().deadline;
  return time == detail::kNever ? std::nullopt : std::optional(time);
}

bool CallContext::cancelled() const { return call_->tell_if_cancelled(); }

CallContext this_call() {
  if (auto call = detail::IncomingCall::share_current()) return CallContext(std::move(call));
  throw Error(ErrorCode::invalid_argument,
              "this_call() was used outside a handler, or after its call had ended");
}

}  // namespace rollcall
