// How a link's calls wait for room in the window and for the callee's credit, and when they stop waiting.
#include "rpc/calls/incoming_call.h"
#include "rpc/calls/link.h"
#include "rpc/calls/session.h"
#include "rpc/calls/timings.h"

namespace rollcall::detail {
namespace {

constexpr std::string_view kMayBeCycle =
    "that worker has no room for it, has made none for a second, and has handlers that are blocked too, so "
    "waiting could be a deadlock; keep fewer calls in flight, or raise ROLLCALL_WINDOW_BYTES and "
    "ROLLCALL_MAX_QUEUED_BYTES";

}  // namespace

// Whether this thread, by waiting for room, may hold up the very calls that fill the window. Any handler may,
// towards another worker. Towards its own worker, it must be handling one of those calls, or be a method,
// which keeps its object's other calls waiting.
bool Link::may_hold_up_callee() const {
  if (Pool::current() == nullptr) return false;
  const IncomingCall* const call = IncomingCall::current();
  return !is_to_self_ || call == nullptr || call->is_ordered() || call->session().caller().rank == rank_;
}

std::optional<Error> Link::await_room(const OutgoingCall& call, int incarnation, BlockingWait& wait,
                                      Lock& lock) {
  Flow& flow = flows_[call.size_class()];
  const auto self = flow.waiters.emplace(flow.waiters.end());
  count_polling_request(+1);
  const auto has_room = [&] {
    return self == flow.waiters.begin() && flow.window_used < limits_.window_bytes;
  };
  const auto is_over = [&]() ROLLCALL_REQUIRES(mutex_) {
    return refuses(call, incarnation) || has_room() || (flow.may_be_cycle && call.is_from_handler);
  };
  std::optional<Error> refusal;
  try {
    while (
        !wait.interruptibly_until(self->woken, lock, is_over,
                                  std::min(call.header.deadline, Clock::now() + kStarvationCheckInterval))) {
      if (call.header.is_late()) {
        throw Error(ErrorCode::timeout, "it timed out behind earlier calls, before it was sent");
      }
      Pool::throw_if_starved();
    }
    if (refuses(call, incarnation)) {
      refusal = explain_refusal(incarnation);
    } else if (!has_room()) {
      refusal.emplace(ErrorCode::overloaded, std::string(kMayBeCycle));
    }
  } catch (const Error& error) {
    refusal = error;
  }
  count_polling_request(-1);
  flow.waiters.erase(self);
  if (!flow.waiters.empty()) flow.waiters.front().woken.notify_one();
  return refusal;
}

void Link::add_credit(const Transport& transport, SizeClass size_class, std::uint64_t bytes) {
  constexpr std::int64_t kMostCredit = INT64_MAX / 4;
  Arguments spent;
  SpinMutexLock lock(mutex_);
  if (transport_.get() != &transport) return;
  Flow& flow = flows_[size_class];
  flow.credit = std::min(flow.credit, kMostCredit) +
                static_cast<std::int64_t>(std::min<std::uint64_t>(bytes, kMostCredit));
  if (flow.unsent.empty() || flow.credit <= 0) return;
  flow.has_moved = true;
  flow.may_be_cycle = false;
  send_unsent(flow, false, spent);
  const std::shared_ptr<Transport> kept = transport_;
  lock.unlock();
  kept->flush(Urgency::now);
}

void Link::send_unsent(Flow& flow, bool look_for_credit_free, Arguments& spent) {
  for (auto entry = flow.unsent.begin();
       entry != flow.unsent.end() && (flow.credit > 0 || look_for_credit_free);) {
    OutgoingCall& call = *calls_.find(entry->first);
    if (flow.credit > 0 || call.is_credit_free) {
      if (const TimePoint since = std::exchange(call.sample.unsent_since, {}); since != TimePoint())
        call.sample.credit_wait += Clock::now() - since;
      send(call, std::move(entry->second));
      spent.insert(flow.unsent.extract(entry++));
    } else {
      ++entry;
    }
  }
  update_polling_request();
}

bool Link::has_handler_blocked_since(TimePoint time) {
  bool any = false;
  const SpinMutexLock lock(mutex_);
  if (polling_requests_ == 0) return false;
  calls_.for_each([&](const Call& call) {
    any = any || (call->polling_requested && call->is_from_handler && !call->is_credit_free &&
                  !call->is_done() && call->made <= time);
  });
  return any;
}

void Link::look_for_cycle(bool callee_has_blocked_handlers) {
  std::vector<Call> refused;
  const TimePoint now = Clock::now();
  SpinMutexLock lock(mutex_);
  for (Flow& flow : flows_) {
    const bool is_full = flow.window_used >= limits_.window_bytes || !flow.unsent.empty();
    if (std::exchange(flow.has_moved, false)) flow.still_since = kNever;
    flow.still_since = is_full && transport_ ? std::min(flow.still_since, now) : kNever;
    flow.may_be_cycle = callee_has_blocked_handlers && flow.still_since <= now - kStandstillOfACycle;
    if (!flow.may_be_cycle) continue;
    for (Waiter& waiter : flow.waiters) waiter.woken.notify_one();
    // A call that lacks credit is part of a cycle only if a handler waits for it.
    for (const auto& [id, arguments] : flow.unsent) {
      const OutgoingCall& call = *calls_.find(id);
      if (call.is_from_handler && call.polling_requested) refused.push_back(calls_.share(id));
    }
  }
  lock.unlock();
  for (const Call& call : refused) abort(*call, ErrorCode::overloaded, kMayBeCycle, true);
}

}  // namespace rollcall::detail
