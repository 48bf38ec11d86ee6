#include "rpc/calls/incoming_call.h"

#include <rollcall/call_context.h>

#include "base/fork.h"
#include "base/text.h"
#include "rpc/calls/dispatcher.h"
#include "rpc/calls/internal_calls.h"
#include "rpc/calls/library_copies.h"
#include "rpc/calls/pull_function.h"
#include "rpc/calls/references.h"
#include "rpc/calls/timings.h"
#include "rpc/exec/trace.h"

namespace rollcall {
namespace detail {
namespace {

// A failure that passes up through many nested calls would otherwise grow at each.
constexpr std::size_t kLongestReason = 4096;

constexpr int kMostCauses = 8;

// A failure with this text and cause, cut down to a size that any transport takes.
Error bounded_error(const Error& like, std::string_view text, const Error* cause, int causes_left) {
  std::optional<Error> inner;
  if (cause != nullptr && causes_left > 0)
    inner = bounded_error(*cause, cause->what(), cause->cause(), causes_left - 1);
  constexpr std::size_t kLongestName = 1024;
  return {like.code(), abbreviate(text, kLongestReason), abbreviate(like.worker(), kLongestName),
          abbreviate(like.function(), kLongestName), inner ? &*inner : nullptr};
}

Reply reply_for_current_exception(ErrorCode code, std::string_view lead) {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return {std::make_unique<Error>(bounded_error(refusal, refusal.what(), refusal.cause(), kMostCauses)),
            {}};
  } catch (const std::exception& error) {
    const Error* const cause =
        code == ErrorCode::remote_exception ? dynamic_cast<const Error*>(&error) : nullptr;
    return {
        std::make_unique<Error>(bounded_error({code, ""}, concat(lead, error.what()), cause, kMostCauses)),
        {}};
  } catch (...) {
    return Reply::failure(code, concat(lead, "something that is not a std::exception"));
  }
}

// It names this worker, which is how the caller's link tells it from any other worker_lost.
Reply farewell_of(const WorkerInfo& self, std::string_view fate_of_call) {
  const std::string reason =
      concat("worker ", describe_worker(self.name, self.rank), " has left the job", fate_of_call);
  return {std::make_unique<Error>(ErrorCode::worker_lost, reason, self.name), {}};
}

// Sends a reply once `conditions` are complete and the caller has received the references in the result.
Future<void> answer_after_references(std::shared_ptr<IncomingCall> call, std::shared_ptr<Reply> reply,
                                     std::vector<Future<void>> conditions) {
  co_await InternalCoroutine{};
  Session& session = call->session();
  const std::shared_ptr<PayloadReferences> references = std::move(reply->payload.references());
  const ProcessId caller = session.caller_process();
  const std::uint64_t id = call->header().id;
  reply->payload.flatten_if_small();
  const auto bytes = static_cast<std::int64_t>(reply->payload.size());
  session.add_delayed_replies(bytes);
  try {
    for (const Future<void>& condition : conditions) co_await condition;
    if (references && caller.rank >= 0) {
      const Future<void> received =
          session.dispatcher().service<ReferenceTransfer>().send_ahead_of_result(caller, id, *references);
      co_await received;
    }
  } catch (const Error& error) {
    *reply = Reply::failure(error.code(), concat("its references could not be handed over: ", error.what()));
  }
  if (session.dispatcher().stage() == Dispatcher::Stage::leaving) {
    session.forget(id);
  } else {
    session.answer(id, call->is_unwanted() ? call->reply_for_unwanted() : std::move(*reply));
  }
  session.add_delayed_replies(-bytes);
}

}  // namespace

IncomingCall::IncomingCall(std::shared_ptr<Session> session, const CallHeader& header, Payload&& arguments)
    : session_(std::move(session)),
      header_(header),
      registration_(find_registration(header.function)),
      argument_bytes_(arguments.size()),
      arguments_(std::move(arguments)),
      came_during_leave_(session_->dispatcher().stage() == Dispatcher::Stage::withdrawing) {}

IncomingCall::~IncomingCall() {
  if (queued_credit != 0 && !session_->dispatcher().pool().is_inherited())
    session_->dequeue(*this, queued_credit);
}

void IncomingCall::run() noexcept {
  if (Dispatcher& dispatcher = session_->dispatcher(); dispatcher.stage() == Dispatcher::Stage::joining)
      [[unlikely]] {
    if (session_->caller().rank >= 0 && dispatcher.hold_while_joining(share())) return;
  }
  if (is_ordered() && registration_->ordered->enqueue(share())) return;
  start(!is_credit_free() && !is_ordered());
}

void IncomingCall::start(bool may_wait) noexcept {
  if (!session_->start(*this, may_wait)) return;
  if (session_->dispatcher().stage() == Dispatcher::Stage::leaving) return end_without_reply();
  if (std::optional<Reply> refusal = check_admission()) return finish(std::move(*refusal));
  run_handler();
}

std::optional<Reply> IncomingCall::check_admission() {
  Dispatcher& dispatcher = session_->dispatcher();
  if (dispatcher.stage() == Dispatcher::Stage::joining) {
    return Reply::failure(ErrorCode::not_initialized, "that worker has not finished joining its job");
  }
  if (came_during_leave_ && !is_credit_free() && session_->caller().rank != dispatcher.self().rank) {
    dispatcher.note_refusal();
    return farewell_of(dispatcher.self(), ", and only finishes earlier calls; this one did not run");
  }
  if (dispatcher.stage() == Dispatcher::Stage::draining && session_->caller().rank < 0) {
    return Reply::failure(ErrorCode::not_initialized, "that worker's job is shutting down");
  }
  if (is_unwanted()) return reply_for_unwanted();
  if (session_->caller().rank < 0 && !session_->has_room_for_replies()) {
    return Reply::failure(ErrorCode::overloaded, "too many results on this connection have not been read");
  }
  lease_ = dispatcher.handlers().start(header_.function, arguments_.size());
  if (lease_.entry == nullptr) {
    return Reply::failure(
        ErrorCode::unknown_function,
        concat("that worker has no function of this name; register it there, or serve it before "
               "init_rpc or before a barrier",
               advice_on_copies()));
  }
  const Signature& signature = lease_.entry->handler->signature();
  const Signature* const second = lease_.entry->handler->second_signature();
  if (signature.hash != header_.signature && (second == nullptr || second->hash != header_.signature)) {
    lease_.weight = 0;
    return Reply::failure(ErrorCode::signature_mismatch, concat("its signature there is ", signature.text));
  }
  if (lease_.unwanted_bytes >= dispatcher.limits().queued_bytes && !is_credit_free()) {
    lease_.weight = 0;
    return Reply::failure(
        ErrorCode::overloaded,
        concat("earlier calls of it that were cancelled or timed out still hold ", lease_.unwanted_bytes,
               " bytes there, because the futures that their handlers returned are pending; complete those, "
               "or raise ROLLCALL_MAX_QUEUED_BYTES"));
  }
  return std::nullopt;
}

void IncomingCall::give_up_to_leave() {
  is_given_up_ = true;
  session_->cancel(header_.id);
}

Reply IncomingCall::reply_for_unwanted() const {
  if (is_given_up_) return farewell_of(session_->dispatcher().self(), " before the result was complete");
  return header_.is_late() ? Reply::failure(ErrorCode::timeout, "it timed out")
                           : Reply::failure(ErrorCode::cancelled, "it was cancelled");
}

bool IncomingCall::tell_if_cancelled() const {
  const bool cancelled = is_unwanted() || session_->dispatcher().stage() == Dispatcher::Stage::leaving;
  if (cancelled) handler_may_have_given_up_ = true;
  return cancelled;
}

void IncomingCall::run_handler() {
  Pool& pool = session_->dispatcher().pool();
  if (lease_.pace == Handlers::Pace::medium) {
    pool.poller().flush_due_by(Clock::now() + lease_.expected_time);
    pool.expect_tasks_of(lease_.expected_time, kSlowHandler);
  } else if (lease_.pace == Handlers::Pace::slow) {
    pool.poller().flush_delayed();
    pool.expect_long_task();
  }
  if (pool.trace() != nullptr && !is_credit_free()) [[unlikely]]
    trace(TraceEvent::Edge::begin);
  if (lease_.weight != 0) {
    start_ = Clock::now();
    timing_.queued = start_ - arrived;
  }
  Reply reply;
  Reader arguments(arguments_);
  try {
    const Entered entered(this);
    deferred_ = lease_.entry->handler->run(arguments, reply.payload);
    if (deferred_) deferred_->state();  // Throws if the future is empty.
  } catch (...) {
    deferred_.reset();
    reply = arguments.has_failed()
                ? reply_for_current_exception(ErrorCode::invalid_argument, "in its arguments, ")
                : reply_for_current_exception(ErrorCode::remote_exception, "its handler threw: ");
  }
  if (pool.is_inherited()) end_forked_task();
  if (lease_.weight != 0) timing_.held_thread = timing_.until_result = Clock::now() - start_;
  if (deferred_) return defer();
  // Freed before the reply, so that the next call can reuse the memory.
  if (arguments_.block() || arguments_.references() || arguments_.part_count() > 1) arguments_ = Payload();
  finish(std::move(reply));
}

[[gnu::noinline]] void IncomingCall::trace(TraceEvent::Edge edge) {
  is_open_in_trace_ = edge == TraceEvent::Edge::begin;
  const ProcessId caller = session_->caller_process();
  session_->dispatcher().pool().trace()->record(
      {.id = header_.id,
       .waited = is_open_in_trace_ ? (Clock::now() - arrived).count() : 0,
       .peer = caller.rank,
       .peer_incarnation = caller.incarnation,
       .kind = TraceEvent::Kind::handler,
       .edge = edge},
      lease_.entry->name);
}

void IncomingCall::defer() {
  if (deferred_->state().is_done()) return finish_deferred();
  deferring_handler_ = lease_.entry->handler;
  const std::shared_ptr<IncomingCall> self = share();
  // Another thread may end the call, and drop its future, before when_done() has returned.
  const std::shared_ptr<DeferredResult> deferred = deferred_;
  deferred->state().observe();  // Its failure is the caller's to see.
  session_->dispatcher().add_deferred(self);
  if (!session_->defer(*this)) answer_before_result();
  deferred->state().when_done(make_task([self] { self->finish_when_there_is_room(); }));
}

void IncomingCall::finish_when_there_is_room() {
  const auto try_again = [this] {
    return make_task([self = share()] { self->finish_when_there_is_room(); });
  };
  // The future may be another agent's, whose pool this worker would not wait for when it leaves.
  if (Pool& pool = session_->dispatcher().pool(); &pool != Pool::current()) {
    if (std::shared_ptr<Task> task = try_again(); pool.post(task)) return;
  }
  if (!is_credit_free() && !cancelled_ && session_->hold_back(header_.id, try_again)) return;
  session_->dispatcher().finish_deferred(*this);
}

void IncomingCall::finish_deferred() {
  if (lease_.weight != 0) timing_.until_result = Clock::now() - start_;
  const bool must_answer = session_->claim_answer(*this);
  const bool failed = deferred_->state().error() != nullptr;
  Reply reply;
  try {
    if (must_answer) reply.payload = deferred_->encode(*this);
  } catch (...) {
    reply = reply_for_current_exception(ErrorCode::remote_exception, "its handler's future failed: ");
  }
  if (const std::shared_ptr<IncomingCall> kept = std::move(kept_for_stream_)) return send(std::move(reply));
  drop_deferred();
  if (must_answer) return finish(std::move(reply));
  release_handler(failed, 0);
}

std::shared_ptr<IncomingCall> IncomingCall::keep_for_stream() {
  if (is_open_in_trace_) trace(TraceEvent::Edge::end);
  deferring_handler_ = lease_.entry->handler;
  return kept_for_stream_ = {this, [self = share()](IncomingCall*) { self->end_stream(); }};
}

void IncomingCall::end_stream() {
  const Dispatcher& dispatcher = session_->dispatcher();
  if (dispatcher.pool().is_inherited()) return;
  drop_deferred();
  // A generator may outlive its worker, whose table of handlers is then gone.
  if (dispatcher.stage() != Dispatcher::Stage::leaving || Pool::current() == &dispatcher.pool())
    release_handler(has_stream_failed_, 0);
}

void IncomingCall::drop_deferred() {
  deferred_.reset();
  deferring_handler_.reset();
  arguments_ = Payload();
  mark_finished();
}

// The arguments stay, since whatever is to complete the future may still be looking at them.
void IncomingCall::end_without_reply() {
  release_handler(true, 0);
  session_->forget(header_.id);
}

// The call itself stays in the pool's queue, so the fixed part of its credit stays taken until it is
// destroyed. A method's call gives back all, because its object sweeps out cancelled calls.
void IncomingCall::answer_without_starting(Reply&& failure) {
  arguments_ = Payload();
  session_->dequeue(*this, is_ordered() ? credit() : argument_bytes_);
  session_->answer(header_.id, std::move(failure));
}

void IncomingCall::answer_before_result() {
  Dispatcher& dispatcher = session_->dispatcher();
  const Activity::Unit answering(dispatcher.pool().activity());
  dispatcher.note_unwanted(*this);
  if (reply_conditions_.empty()) return send(reply_for_unwanted());
  // The conditions are awaited by a coroutine, which needs a pool thread.
  std::shared_ptr<Task> task = make_task([self = share()] { self->send(self->reply_for_unwanted()); });
  if (!dispatcher.pool().post(task)) session_->forget(header_.id);
}

void IncomingCall::release_handler(bool failed, std::uint64_t result_bytes) {
  if (is_open_in_trace_) [[unlikely]]
    trace(failed ? TraceEvent::Edge::failure : TraceEvent::Edge::end);
  if (lease_.entry != nullptr)
    session_->dispatcher().handlers().finish(lease_, timing_, failed, result_bytes);
}

void IncomingCall::finish(Reply&& reply) {
  mark_finished();
  const Dispatcher& dispatcher = session_->dispatcher();
  // A handler that was told to give up because this worker is leaving may have returned half a result. Its
  // caller did not cancel, and would take that for a whole one.
  if (handler_may_have_given_up_ && dispatcher.stage() == Dispatcher::Stage::leaving)
    return end_without_reply();
  const std::uint64_t limit = dispatcher.limits().call_bytes;
  if (!reply.error && reply.payload.size() > limit) {
    reply = Reply::failure(ErrorCode::too_large, too_large_reason("the result", reply.payload.size(), limit));
  }
  release_handler(reply.error != nullptr, reply.payload.size());
  if (!reply.error && is_unwanted()) reply = reply_for_unwanted();
  reply.must_copy =
      is_credit_free() && header_.function != kPullFunction.hash;  // As a collective's pieces do.
  send(std::move(reply));
}

void IncomingCall::send(Reply&& reply) {
  if (reply.payload.references() || !reply_conditions_.empty()) {
    answer_after_references(share(), std::make_shared<Reply>(std::move(reply)), std::move(reply_conditions_));
  } else {
    session_->answer(header_.id, std::move(reply));
  }
}

}  // namespace detail

WorkerInfo CallContext::caller() const { return call_->session().caller(); }

int CallContext::caller_incarnation() const { return call_->session().caller_process().incarnation; }

std::optional<std::chrono::steady_clock::time_point> CallContext::deadline() const {
  const detail::TimePoint time = call_->deadline();
  return time == detail::kNever ? std::nullopt : std::optional(time);
}

bool CallContext::cancelled() const { return call_->tell_if_cancelled(); }

CallContext this_call() {
  if (detail::IncomingCall* const call = detail::IncomingCall::current()) return CallContext(call->share());
  throw Error(ErrorCode::invalid_argument,
              "this_call() was used outside a handler, or after its call had ended");
}

}  // namespace rollcall
