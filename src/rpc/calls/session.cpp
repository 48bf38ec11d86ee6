#include "rpc/calls/session.h"

#include <cstring>

#include "rpc/calls/dispatcher.h"
#include "rpc/calls/pull_function.h"
#include "rpc/calls/recycling.h"

namespace rollcall::detail {

Session::Session(Dispatcher& dispatcher, WorkerInfo caller, int incarnation, std::shared_ptr<ReplySink> sink,
                 bool paced)
    : dispatcher_(dispatcher.shared_from_this()),
      caller_(std::move(caller)),
      caller_incarnation_(incarnation),
      paced_(paced),
      sink_(std::move(sink)) {
  ++dispatcher_->budget().sessions;
}

void Session::receive(const CallHeader& header, Payload&& arguments) {
  received_.push_back(make_recycled<IncomingCall>(shared_from_this(), header, std::move(arguments)));
}

void Session::cancel_received(std::uint64_t id) {
  for (const std::shared_ptr<Task>& task : received_) {
    auto& call = static_cast<IncomingCall&>(*task);
    if (call.header().id == id) call.cancel();
  }
  dispatch();
  cancel(id);
}

// Lists the received calls as open, and charges them to the caller's credit. False if the session has closed.
bool Session::admit_received() {
  const TimePoint now = Clock::now();
  SpinMutexLock lock(mutex_);
  const bool open = sink_ != nullptr;
  for (std::size_t i = 0; open && i < received_.size(); ++i) {
    auto* const call = static_cast<IncomingCall*>(received_[i].get());
    call->arrived = now;
    open_calls_.add(call->header().id, call);
    if (!paced_ || call->is_credit_free()) continue;
    call->queued_credit = credit_for(call->arguments().size());
    accounts_[call->size_class()].note_arrival(call->queued_credit);
  }
  in_pool_queue_ += received_.size();
  if (accounts_[kSmallCalls].needs_settling() || accounts_[kLargeCalls].needs_settling()) {
    settle_accounts(false, lock);
  }
  return open;
}

void Session::dispatch() {
  if (received_.empty()) return;
  if (admit_received() && !dispatcher_->pool().post(received_)) {
    const SpinMutexLock lock(mutex_);
    open_calls_ = {};
  }
  received_.clear();
}

void Session::cancel(std::uint64_t id) {
  SpinMutexLock lock(mutex_);
  IncomingCall* const call = open_calls_.find(id);
  if (call == nullptr) {
    const std::shared_ptr<ReplySink> sink = sink_;
    lock.unlock();
    if (sink) sink->withdraw_reply(id);
    return;
  }
  call->cancel();
  const Phase phase = call->phase;
  if (phase != Phase::waiting && phase != Phase::deferred) return;
  if (phase == Phase::deferred) call->phase = Phase::answered;
  const std::shared_ptr<IncomingCall> kept = call->share();
  lock.unlock();
  if (phase == Phase::deferred) return call->answer_before_result();
  // Should a thread start the call first, it finds it cancelled and gives the same answer.
  refuse(*call, call->reply_for_unwanted());
}

void Session::refuse(IncomingCall& call, Reply&& failure) {
  SpinMutexLock lock(mutex_);
  if (call.phase != Phase::waiting) return;
  call.phase = Phase::answered;
  lock.unlock();
  call.answer_without_starting(std::move(failure));
}

void Session::close() {
  std::vector<std::uint64_t> open;
  SpinMutexLock lock(mutex_);
  const std::shared_ptr<ReplySink> sink = std::exchange(sink_, nullptr);
  open_calls_.for_each([&](IncomingCall* call) {
    call->cancel();
    open.push_back(call->header().id);
  });
  for (CreditAccount& account : accounts_) account.close(dispatcher_->budget());
  lock.unlock();
  for (const std::uint64_t id : open) cancel(id);
  if (!sink) return;
  for (const std::shared_ptr<OpenStream>& stream : dispatcher_->pool().streams().list(this)) stream->close();
  --dispatcher_->budget().sessions;
  release_held_back();
  sink->disconnect();
}

bool Session::start(IncomingCall& call, bool may_wait) {
  SpinMutexLock lock(mutex_);
  note_left_pool_queue(call);
  if (call.phase != Phase::waiting) return false;
  if (may_wait && must_hold_back() && caller_.rank >= 0) [[unlikely]] {
    hold_back_call(call);
    return false;
  }
  call.phase = Phase::running;
  call.started = coarse_now();
  CreditAccount& account = accounts_[call.size_class()];
  account.note_departure(std::exchange(call.queued_credit, 0));
  if (account.needs_settling()) settle_accounts(false, lock);
  return true;
}

[[gnu::noinline]] void Session::hold_back_call(IncomingCall& call) {
  held_back_.emplace(call.header().id, call.share());
}

bool Session::defer(IncomingCall& call) {
  const SpinMutexLock lock(mutex_);
  call.phase = call.was_cancelled() ? Phase::answered : Phase::deferred;
  return call.phase == Phase::deferred;
}

bool Session::claim_answer(IncomingCall& call) {
  const SpinMutexLock lock(mutex_);
  return std::exchange(call.phase, Phase::answered) != Phase::answered;
}

std::optional<MethodHeader> Session::peek_header(IncomingCall& call) {
  MethodHeader header;
  const SpinMutexLock lock(mutex_);
  note_left_pool_queue(call);
  if (call.phase != Phase::waiting || call.arguments().size() < sizeof header) return std::nullopt;
  std::memcpy(header.data(), Reader(call.arguments()).read_bytes(sizeof header).data(), sizeof header);
  return header;
}

void Session::add_delayed_replies(std::int64_t bytes) {
  SpinMutexLock lock(mutex_);
  delayed_reply_bytes_ += bytes;
  has_many_delayed_replies_ = delayed_reply_bytes_ > dispatcher_->limits().window_bytes;
  lock.unlock();
  if (bytes < 0) release_held_back();
}

// A few at a time, because most would only be held back again.
void Session::release_held_back() {
  constexpr std::size_t kTasksAtOnce = 64;
  std::vector<std::shared_ptr<Task>> tasks;
  SpinMutexLock lock(mutex_);
  if (held_back_.empty() || must_hold_back()) return;
  while (!held_back_.empty() && (tasks.size() < kTasksAtOnce || !sink_)) {
    tasks.push_back(std::move(held_back_.extract(held_back_.begin()).mapped()));
  }
  if (!held_back_.empty())
    tasks.push_back(make_task([self = shared_from_this()] { self->release_held_back(); }));
  lock.unlock();
  dispatcher_->pool().post(tasks);
}

bool Session::has_credit(SizeClass size_class) {
  const SpinMutexLock lock(mutex_);
  return accounts_[size_class].has_credit();
}

bool Session::has_room_for_replies() {
  const SpinMutexLock lock(mutex_);
  return !must_hold_back();
}

void Session::dequeue(IncomingCall& call, std::uint64_t credit) {
  SpinMutexLock lock(mutex_);
  credit = std::min(credit, call.queued_credit);
  call.queued_credit -= credit;
  accounts_[call.size_class()].note_departure(credit);
  settle_accounts(false, lock);
}

void Session::renew_credit() {
  SpinMutexLock lock(mutex_);
  settle_accounts(true, lock);
}

void Session::settle_accounts(bool even_if_not_due, Lock& lock) {
  std::array<std::uint64_t, 2> granted{};
  for (const SizeClass size_class : kSizeClasses) {
    CreditAccount& account = accounts_[size_class];
    if ((even_if_not_due ? account.is_in_use() : account.needs_settling()) && sink_) {
      granted[size_class] = account.settle(dispatcher_->budget());
    }
  }
  if (granted[kSmallCalls] + granted[kLargeCalls] == 0) return lock.unlock();
  const std::shared_ptr<ReplySink> sink = sink_;
  lock.unlock();
  for (const SizeClass size_class : kSizeClasses) {
    if (granted[size_class] != 0) sink->grant_credit(size_class, granted[size_class]);
  }
}

void Session::ask_to_close_if_idle() {
  SpinMutexLock lock(mutex_);
  const std::shared_ptr<ReplySink> sink = open_calls_.size() == 0 ? sink_ : nullptr;
  lock.unlock();
  if (sink && !dispatcher_->pool().streams().any_on(this)) sink->ask_to_close();
}

bool Session::is_closed() {
  const SpinMutexLock lock(mutex_);
  return !sink_;
}

void Session::forget(std::uint64_t id) {
  const SpinMutexLock lock(mutex_);
  open_calls_.take(id);
}

void Session::answer(std::uint64_t id, Reply&& reply) {
  SpinMutexLock lock(mutex_);
  open_calls_.take(id);
  if (!sink_) return;
  const bool more_follow = !reply.error && in_pool_queue_ > 0;
  const bool is_queued =
      more_follow && reply.payload.size() < Payload::kLarge && sink_->queue_result(id, reply.payload);
  if (is_queued && sink_->is_batching()) return;
  const std::shared_ptr<ReplySink> sink = sink_;
  lock.unlock();
  if (is_queued) return sink->flush(Urgency::reply_follows);
  sink->send_reply(id, std::move(reply), more_follow ? Urgency::reply_follows : Urgency::now);
}

bool Session::send_early(std::uint64_t key, Payload&& result) {
  SpinMutexLock lock(mutex_);
  const std::shared_ptr<ReplySink> sink = sink_;
  lock.unlock();
  return sink && sink->send_early(key, std::move(result));
}

void Session::list_open_calls(std::vector<CallInFlight>& oldest,
                              std::map<std::uint64_t, std::uint64_t>& queued) {
  SpinMutexLock lock(mutex_);
  std::vector<const IncomingCall*> open;
  open.reserve(open_calls_.size());
  open_calls_.for_each([&](const IncomingCall* call) {
    if (call->header().function != kPullFunction.hash) open.push_back(call);
    if (call->phase == Phase::waiting) ++queued[call->header().function];
  });
  keep_oldest(open, [](const IncomingCall* call) { return std::pair(call->arrived, call->header().id); });
  const TimePoint now = Clock::now();
  std::vector<std::pair<std::uint64_t, CallInFlight>> unnamed;
  for (const IncomingCall* const call : open) {
    CallInFlight shown{"", caller_.rank, CallInFlight::Stage::queued, now - call->arrived};
    if (call->phase != Phase::waiting) {
      shown.stage = CallInFlight::Stage::running;
      shown.time_running = now - std::max(call->arrived, call->started);
    }
    unnamed.emplace_back(call->header().function, std::move(shown));
  }
  lock.unlock();
  for (auto& [function, call] : unnamed) {
    call.function = dispatcher_->handlers().name_of(function);
    oldest.push_back(std::move(call));
  }
}

}  // namespace rollcall::detail
