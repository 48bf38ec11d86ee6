#include "rpc/calls/link.h"

#include <vector>

#include "base/text.h"
#include "rpc/calls/figures.h"
#include "rpc/calls/recycling.h"
#include "rpc/calls/timings.h"
#include "rpc/exec/trace.h"

namespace rollcall::detail {

constexpr std::string_view kTimedOut = "it timed out; it may still run or have run";

Link::Link(std::string name, ProcessId process, bool is_to_self, bool is_elastic, std::shared_ptr<Pool> pool,
           Connector& connector, CallLimits limits, std::shared_ptr<CallTimes> times)
    : name_(std::move(name)),
      rank_(process.rank),
      is_to_self_(is_to_self),
      is_elastic_(is_elastic),
      pool_(std::move(pool)),
      connector_(connector),
      limits_(limits),
      times_(std::move(times)),
      incarnation_(process.incarnation) {}

std::shared_ptr<FutureState> Link::call(int incarnation, const FunctionName& name, const Signature& signature,
                                        Payload&& arguments, TimePoint deadline, bool wait,
                                        Activity::Unit& unit) {
  const std::size_t size = arguments.size();
  const bool borrowed = arguments.is_borrowed();
  Call call = make_recycled<OutgoingCall>(weak_from_this(), name, signature, size, deadline);
  if (size > limits_.call_bytes) {
    fail(*call, ErrorCode::too_large, too_large_reason("the arguments", size, limits_.call_bytes));
  } else if (call->header.is_late()) {
    fail(*call, ErrorCode::timeout, "it timed out before it was sent");
  } else if (call->is_from_handler && !Pool::current()->has_room_to_block() && !call->is_credit_free) {
    fail(*call, ErrorCode::overloaded,
         concat("this worker is overloaded: ", Pool::current()->limits().blocked,
                " of its threads already wait in nested calls; return a Future from the handler, or raise "
                "ROLLCALL_MAX_BLOCKED_THREADS"));
  } else {
    start(call, incarnation, std::move(arguments), wait, unit);
  }
  try {
    // Even if the call is done already, since Urgency::sender_waits has promised that this thread polls.
    if (wait) call->wait_until(kNever);
  } catch (const Error& refusal) {
    abort(*call, refusal.code() == ErrorCode::cancelled ? ErrorCode::cancelled : ErrorCode::unavailable,
          concat("it may still run or have run, but ", refusal.what()));
  }
  if (borrowed) {
    SpinMutexLock lock(mutex_);
    const std::shared_ptr<Transport> borrower = call->borrower.lock();
    lock.unlock();
    if (borrower) borrower->withdraw(call->header.id);
  }
  return call;
}

void Link::start(const Call& call, int incarnation, Payload&& arguments, bool wait, Activity::Unit& unit) {
  std::optional<Pool::Blocked> blocked;  // It must end after the lock has been released.
  SpinMutexLock lock(mutex_);
  Flow& flow = flows_[call->size_class()];
  if (incarnation == Callee::kCurrent) incarnation = incarnation_;
  start_timing(*call);
  if (refuses(*call, incarnation) ||
      (!call->is_credit_free && (flow.window_used >= limits_.window_bytes || !flow.waiters.empty()))) {
    lock.unlock();
    blocked.emplace(false);
    pool_->poller().flush_delayed();
    BlockingWait listed(describe_wait(*call, true, may_hold_up_callee()), &pool_->waits());
    lock.lock();
    const std::optional<Error> refusal = await_room(*call, incarnation, listed, lock);
    if (call->sample.weight != 0) call->sample.credit_wait = Clock::now() - call->sample.start;
    if (refusal) {
      lock.unlock();
      return fail(*call, refusal->code(), refusal->what());
    }
  }
  const std::uint64_t id = call->header.id = ++last_id_;
  if (pool_->trace() != nullptr && !call->is_credit_free) [[unlikely]] {
    call->traced_incarnation = incarnation;
    trace(*call, TraceEvent::Edge::begin);
  }
  // The steps that may run out of memory come first, so that a call that fails in one leaves no trace.
  if (call->header.deadline != kNever) {
    call->timer = pool_->timers().schedule(call->header.deadline, [weak = std::weak_ptr(call)] {
      if (const Call expired = weak.lock()) expired->abort(ErrorCode::timeout, kTimedOut);
    });
  }
  if (call->signature.prepare_stream != nullptr) [[unlikely]]
    call->result_references = call->signature.prepare_stream({*this, incarnation}, call);
  call->argument_references = std::move(arguments.references());
  const bool must_wait = !transport_ || (flow.credit <= 0 && !call->is_credit_free);
  if (must_wait) {
    add_unsent(call, std::move(arguments));
  } else {
    calls_.add(id, call);
    send(*call, std::move(arguments));
  }
  flow.window_used += call->credit();
  if (call->is_work) unit.take_over();
  if (must_wait) return transport_ ? update_polling_request() : connect_if_needed();
  const Urgency urgency = wait                ? Urgency::sender_waits
                          : calls_.size() > 1 ? Urgency::may_delay
                                              : Urgency::now;
  if (urgency == Urgency::may_delay && transport_->is_batching()) return;
  const std::shared_ptr<Transport> transport = transport_;
  lock.unlock();
  transport->flush(urgency);
}

// Every call is timed until they come so fast that it would slow them.
void Link::start_timing(OutgoingCall& call) {
  constexpr unsigned kMostTimedInTick = 32;
  if (std::exchange(tick_, call.made) != call.made) calls_in_tick_ = 0;
  if (++calls_in_tick_ <= kMostTimedInTick || pool_->trace() != nullptr) {
    call.sample = {1, Clock::now()};
  } else if (is_sampled(last_id_)) {
    call.sample = {kCallsPerTiming, Clock::now()};
  }
}

[[gnu::noinline]] void Link::end_timing(const OutgoingCall& call, TraceEvent::Edge edge) const {
  CallTimes::Sample sample = call.sample;
  if (sample.unsent_since != TimePoint()) sample.credit_wait += Clock::now() - sample.unsent_since;
  times_->add(call.header.function, call.name, sample);
  if (call.traced_incarnation >= 0) trace(call, edge);
}

[[gnu::noinline]] void Link::trace(const OutgoingCall& call, TraceEvent::Edge edge) const {
  const bool is_begin = edge == TraceEvent::Edge::begin;
  pool_->trace()->record({.time = (is_begin ? call.sample.start : Clock::now()).time_since_epoch().count(),
                          .id = call.header.id,
                          .waited = call.sample.credit_wait.count(),
                          .peer = rank_,
                          .peer_incarnation = call.traced_incarnation,
                          .kind = TraceEvent::Kind::call,
                          .edge = edge},
                         call.name);
}

void Link::add_unsent(const Call& call, Payload&& arguments) {
  if (call->sample.weight != 0 && transport_) call->sample.unsent_since = Clock::now();
  Arguments unsent;
  Payload& place = unsent[call->header.id];
  calls_.add(call->header.id, call);
  place = std::move(arguments);
  flows_[call->size_class()].unsent.merge(unsent);
}

void Link::send(OutgoingCall& call, Payload&& arguments) {
  if (arguments.is_borrowed()) call.borrower = transport_;
  if (!call.is_credit_free) flows_[call.size_class()].credit -= call.credit();
  transport_->send(call.header, call.name, call.signature, std::move(arguments));
}

void Link::connect_if_needed() {
  if (has_unsent() && !std::exchange(awaiting_connector_, true)) connector_.connect({*this, incarnation_});
}

void Link::connected(const std::shared_ptr<Transport>& transport) {
  Arguments spent;
  SpinMutexLock lock(mutex_);
  if (closed_ || transport_) {
    lock.unlock();
    return transport->close();
  }
  transport_ = transport;
  awaiting_connector_ = false;
  name_when_idle_ = {};
  polling_requested_ = false;
  for (Flow& flow : flows_) {
    flow.credit = transport->needs_credit() ? kFirstCredit : INT64_MAX / 2;
    send_unsent(flow, true, spent);
    // The rest has been waiting for the connection, and from now on waits for credit.
    for (const auto& [id, arguments] : flow.unsent) calls_.find(id)->sample.unsent_since = Clock::now();
  }
  lock.unlock();
  transport->flush(Urgency::now);
}

Link::Call Link::take_answered(std::uint64_t id, bool took_no_credit) {
  SpinMutexLock lock(mutex_);
  if (has_unsent() && (flows_[kSmallCalls].unsent.contains(id) || flows_[kLargeCalls].unsent.contains(id)))
    return nullptr;
  Call call = calls_.take(id);
  if (!call) return call;
  release(*call);
  Flow& flow = flows_[call->size_class()];
  flow.has_moved = true;
  flow.may_be_cycle = false;
  if (took_no_credit && !call->is_credit_free && transport_) {
    const std::shared_ptr<Transport> transport = transport_;
    lock.unlock();
    add_credit(*transport, call->size_class(), call->credit());
  }
  return call;
}

void Link::on_result(std::uint64_t id, Payload&& result) {
  const Call call = take_answered(id, false);
  if (!call) return;
  if (call->argument_references) call->argument_references->call_succeeded = true;
  // A handler that saw its deadline pass may have given up half-way, and its reply may outrun the timer.
  if (call->header.is_late()) {
    fail(*call, ErrorCode::timeout, kTimedOut);
  } else if (call->claim()) {
    if (call->sample.weight != 0) end_timing(*call, TraceEvent::Edge::end);
    call->result = std::move(result);
    call->result.references() = std::move(call->result_references);
    call->publish();
  }
  retire(*call);
}

void Link::on_reply(std::uint64_t id, Reply&& reply) {
  if (!reply.error) return on_result(id, std::move(reply.payload));
  const Error& error = *reply.error;
  if (error.code() == ErrorCode::worker_lost && error.worker() == name_) note_farewell(id, error);
  const Call call = take_answered(id, reply.took_no_credit);
  if (!call) return;
  if (call->header.is_late()) {
    fail(*call, ErrorCode::timeout, kTimedOut);
  } else if (error.code() == ErrorCode::signature_mismatch) {
    fail(*call, error.code(), concat(error.what(), ", but here it is ", call->signature.text));
  } else {
    fail(*call, error.code(), error.what(), error.cause());
  }
  retire(*call);
}

void Link::note_farewell(std::uint64_t id, const Error& farewell) {
  const SpinMutexLock lock(mutex_);
  if (!calls_.contains(id)) return;  // The link has been closed since, and may be a successor's.
  farewell_ = farewell;
  wake_waiters();
}

Error Link::explain_refusal(int incarnation) const {
  if (incarnation == incarnation_) return closed_ ? *closed_ : *farewell_;
  const std::string worker = describe_worker(name_, rank_);
  if (incarnation < incarnation_ || !is_elastic_) {
    return {ErrorCode::worker_lost, concat("incarnation ", incarnation, " of worker ", worker,
                                           " is lost, and another process has its place")};
  }
  return {ErrorCode::unavailable,
          concat("this worker has not heard of incarnation ", incarnation, " of worker ", worker, " yet")};
}

bool Link::reaches(int incarnation) {
  const SpinMutexLock lock(mutex_);
  return incarnation == incarnation_ && !farewell_ && !(closed_ && closed_->code() == ErrorCode::worker_lost);
}

void Link::attach_to_result(std::uint64_t id, const std::shared_ptr<PayloadReferences>& references) {
  const SpinMutexLock lock(mutex_);
  OutgoingCall* const call = calls_.find(id);
  if (call != nullptr && !call->result_references) call->result_references = references;
}

void Link::on_early(std::uint64_t key, Payload&& result) {
  constexpr std::size_t kMostKept = 8;
  const SpinMutexLock lock(mutex_);
  if (early_results_.size() == kMostKept) early_results_.erase(early_results_.begin());
  early_results_.emplace_back(key, std::move(result));
  for (const auto& [awaited, arrival] : early_waiters_) {
    if (awaited == key && arrival->claim()) arrival->publish();
  }
}

std::optional<Payload> Link::await_early(std::uint64_t key) {
  LocalState arrival;
  SpinMutexLock lock(mutex_);
  const std::shared_ptr<Transport> transport = transport_;
  const bool must_wait = transport && transport->carries_early_results() &&
                         std::ranges::count(early_results_, key, &EarlyResult::first) == 0;
  if (must_wait) early_waiters_.emplace_back(key, &arrival);
  lock.unlock();
  if (must_wait) {
    const auto forget = [this](const FutureState* state) {
      const SpinMutexLock forgetting(mutex_);
      std::erase_if(early_waiters_, [state](const auto& waiter) { return waiter.second == state; });
    };
    const std::unique_ptr<const FutureState, decltype(forget)> listed(&arrival, forget);
    transport->poll_until_done(arrival, Clock::now() + kLongestWaitForEarlyResult);
  }
  return take_early(key);
}

std::optional<Payload> Link::take_early(std::uint64_t key) {
  const SpinMutexLock lock(mutex_);
  const auto found = std::ranges::find(early_results_, key, &EarlyResult::first);
  if (found == early_results_.end()) return std::nullopt;
  Payload result = std::move(found->second);
  early_results_.erase(found);
  return result;
}

void Link::release(OutgoingCall& call) {
  Flow& flow = flows_[call.size_class()];
  flow.window_used -= call.credit();
  if (!flow.waiters.empty() && flow.window_used < limits_.window_bytes)
    flow.waiters.front().woken.notify_one();
  if (std::exchange(call.polling_requested, false)) count_polling_request(-1);
}

void Link::retire(OutgoingCall& call) {
  call.argument_references.reset();
  call.result_references.reset();
  if (call.timer) pool_->timers().cancel(*call.timer);
  if (call.is_work) pool_->activity().end();
}

Awaited Link::describe_wait(const OutgoingCall& call, bool is_for_room, bool blocks_handler) const {
  if (call.header.function == kPullFunction.hash)
    return {"stream", concat("for ", describe_worker(name_, rank_), " to send a stream's next item"), rank_,
            blocks_handler};
  return {is_for_room ? "credit" : "call",
          concat("for ", describe_worker(name_, rank_), is_for_room ? " to have room for " : " to answer ",
                 quote(call.name)),
          rank_, blocks_handler};
}

void Link::fail(OutgoingCall& call, ErrorCode code, std::string_view reason, const Error* cause) const {
  if (!call.claim()) return;
  ++failures_;
  if (call.sample.weight != 0) end_timing(call, TraceEvent::Edge::failure);
  const std::string text = concat("the call to ", quote(call.name), " on worker ",
                                  describe_worker(name_, rank_), " failed: ", reason);
  call.publish(std::make_exception_ptr(Error(code, text, name_, call.name, cause)));
}

void Link::abort(OutgoingCall& call, ErrorCode code, std::string_view reason, bool only_if_unsent) {
  SpinMutexLock lock(mutex_);
  const std::uint64_t id = call.header.id;
  if (calls_.find(id) != &call || (only_if_unsent && !is_unsent(call))) return;
  // The reply may arrive, and end the call's own unit, before fail() below has posted its continuations.
  const Activity::Unit aborting(pool_->activity());
  const auto unsent = flows_[call.size_class()].unsent.extract(id);
  const std::shared_ptr<Transport> transport = unsent ? nullptr : transport_;
  const Call placeholder = unsent ? nullptr : call.make_placeholder();
  const Call kept = calls_.take(id);
  if (unsent) {
    release(call);
    update_polling_request();
  } else {
    calls_.add(id, placeholder);
  }
  lock.unlock();
  fail(call, code, reason);
  if (unsent) retire(call);
  if (transport) transport->cancel(id);
}

void Link::request_polling(OutgoingCall& call) {
  const SpinMutexLock lock(mutex_);
  if (calls_.find(call.header.id) != &call || std::exchange(call.polling_requested, true)) return;
  if (!std::exchange(call.is_work, true)) pool_->activity().begin();
  count_polling_request(+1);
}

void Link::count_polling_request(int change) {
  polling_requests_ += change;
  update_polling_request();
}

// Unsent calls need polling too, since the credit that they wait for has to be read.
void Link::update_polling_request() {
  const bool polling_requested = polling_requests_ > 0 || has_unsent();
  if (transport_ && std::exchange(polling_requested_, polling_requested) != polling_requested)
    transport_->set_polling_requested(polling_requested);
}

bool Link::close_if_idle(bool callee_has_asked) {
  SpinMutexLock lock(mutex_);
  if (calls_.size() != 0 || awaiting_connector_ || is_to_self_) return false;
  if (!callee_has_asked && pool_->streams().any_on(this)) return false;
  const std::shared_ptr<Transport> transport = std::exchange(transport_, nullptr);
  if (transport) name_when_idle_ = transport->name();
  lock.unlock();
  if (transport) transport->close();
  return true;
}

void Link::on_broken(const Transport& transport, const Error& cause) {
  std::shared_ptr<Transport> broken;
  const SpinMutexLock lock(mutex_);
  if (transport_.get() != &transport) return;
  broken.swap(transport_);
  awaiting_connector_ = true;
  connector_.diagnose({*this, incarnation_}, cause);
}

void Link::reset(const Error& cause, bool retry_unsent) {
  SpinMutexLock lock(mutex_);
  if (closed_) return;
  awaiting_connector_ = false;
  if (retry_unsent) connect_if_needed();
  fail_calls(cause, retry_unsent, lock);
}

void Link::close(const Error& cause) {
  SpinMutexLock lock(mutex_);
  if (closed_) return;
  closed_ = cause;
  wake_waiters();
  fail_calls(cause, false, lock);
}

void Link::reopen(int incarnation) {
  const SpinMutexLock lock(mutex_);
  incarnation_ = incarnation;
  closed_.reset();
  farewell_.reset();
  awaiting_connector_ = false;
  name_when_idle_ = {};
}

void Link::wake_waiters() {
  for (Flow& flow : flows_) {
    for (Waiter& waiter : flow.waiters) waiter.woken.notify_one();
  }
}

void Link::fail_calls(const Error& cause, bool keep_unsent, Lock& lock) {
  const std::shared_ptr<Transport> transport = std::exchange(transport_, nullptr);
  std::vector<Call> failed;
  calls_.for_each([&](const Call& call) {
    mutex_.assume_held();
    if (!keep_unsent || !is_unsent(*call)) failed.push_back(call);
  });
  for (const Call& call : failed) release(*calls_.take(call->header.id));
  Arguments dropped;
  for (Flow& flow : flows_) {
    flow.may_be_cycle = false;
    if (!keep_unsent) dropped.merge(flow.unsent);
  }
  lock.unlock();
  if (transport) transport->close();
  for (const Call& call : failed) {
    fail(*call, cause.code(), cause.what());
    retire(*call);
  }
}

std::shared_ptr<Transport> Link::current_transport() {
  const SpinMutexLock lock(mutex_);
  return transport_;
}

bool Link::has_calls() {
  const SpinMutexLock lock(mutex_);
  return calls_.size() != 0;
}

PeerStats Link::stats(std::vector<CallInFlight>& oldest) {
  const SpinMutexLock lock(mutex_);
  std::vector<const OutgoingCall*> open;
  open.reserve(calls_.size());
  calls_.for_each([&](const Call& call) {
    if (!call->is_done() && call->is_work) open.push_back(call.get());
  });
  PeerStats peer{rank_, std::string(transport_ ? transport_->name() : name_when_idle_), last_id_, failures_,
                 open.size()};
  keep_oldest(open, [](const OutgoingCall* call) { return call->header.id; });
  const TimePoint now = coarse_now();
  for (const OutgoingCall* const call : open) {
    oldest.push_back({call->name, rank_, find_stage(*call), now - call->made});
  }
  if (!open.empty()) {
    peer.oldest_function = open[0]->name;
    peer.oldest_age = now - open[0]->made;
  }
  return peer;
}

CallInFlight::Stage Link::stage_of(const OutgoingCall& call) {
  const SpinMutexLock lock(mutex_);
  return find_stage(call);
}

CallInFlight::Stage Link::find_stage(const OutgoingCall& call) const {
  if (!is_unsent(call)) return CallInFlight::Stage::sent;
  return transport_ ? CallInFlight::Stage::held : CallInFlight::Stage::connecting;
}

std::string Link::transport_name() {
  const SpinMutexLock lock(mutex_);
  return std::string(transport_ ? transport_->name() : name_when_idle_);
}

}  // namespace rollcall::detail
