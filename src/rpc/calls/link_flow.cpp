// How a link's calls wait for room in the window and for the callee's credit, and when they stop waiting.
#include "base/text.h"
#include "rpc/calls/incoming_call.h"
#include "rpc/calls/link.h"
#include "rpc/calls/session.h"

namespace rollcall::detail {
namespace {

constexpr std::chrono::seconds kStandstillOfACycle{1};

constexpr std::string_view kMayBeCycle =
    "that worker has no room for it, has made none for a second, and has handlers that are blocked too, so "
    "waiting "
    "could be a deadlock; keep fewer calls in flight, or raise ROLLCALL_WINDOW_BYTES and "
    "ROLLCALL_MAX_QUEUED_BYTES";

// A handler that waits for room on its own worker holds up those very calls only if it is one of them, or has
// an object's turn.
bool may_hold_up_calls_to(const Link& link) {
  if (Pool::current() == nullptr) return false;
  const IncomingCall* const call = IncomingCall::current();
  return !link.is_to_self() || call == nullptr || call->is_ordered() ||
         call->session().caller().rank == link.worker().rank;
}

}  // namespace

// It takes the lock, and returns with it held.
std::optional<Error> Link::await_room(const OutgoingCall& call, Lock& lock) {
  pool_->poller().flush_delayed();
  BlockingWait wait({"credit", concat("for ", describe_worker(), " to have room for ", quote(call.name)),
                     worker_.rank, may_hold_up_calls_to(*this)},
                    &pool_->waits());
  lock.lock();
  Flow& flow = flows_[call.size_class()];
  const auto self = flow.waiters.emplace(flow.waiters.end());
  count_polling_request(+1);
  const auto has_room = [&] {
    return self == flow.waiters.begin() && flow.window_used < limits_.window_bytes;
  };
  const auto is_over = [&] { return closed_ || has_room() || (flow.may_be_cycle && call.is_from_handler); };
  std::optional<Error> refusal;
  try {
    while (!wait.until(self->woken, lock, is_over,
                       std::min(call.header.deadline, Clock::now() + std::chrono::seconds(1)))) {
      if (Clock::now() >= call.header.deadline) {
        throw Error(ErrorCode::timeout, "it timed out behind earlier calls, before it was sent");
      }
      Pool::throw_if_starved();
    }
    if (closed_ || !has_room())
      refusal = closed_.value_or(Error(ErrorCode::overloaded, std::string(kMayBeCycle)));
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
  Lock lock(mutex_);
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
  const Lock lock(mutex_);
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
  Lock lock(mutex_);
  for (Flow& flow : flows_) {
    const bool is_full = flow.window_used >= limits_.window_bytes || !flow.unsent.empty();
    if (std::exchange(flow.has_moved, false)) flow.still_since = kNever;
    flow.still_since = is_full && transport_ ? std::min(flow.still_since, now) : kNever;
    flow.may_be_cycle = callee_has_blocked_handlers && flow.still_since <= now - kStandstillOfACycle;
    if (!flow.may_be_cycle) continue;
    for (Waiter& waiter : flow.waiters) waiter.woken.notify_one();
    // A held call that no handler waits for is no part of a cycle.
    for (const auto& [id, arguments] : flow.unsent) {
      const OutgoingCall& call = *calls_.find(id);
      if (call.is_from_handler && call.polling_requested) refused.push_back(calls_.share(id));
    }
  }
  lock.unlock();
  for (const Call& call : refused) abort(*call, ErrorCode::overloaded, kMayBeCycle, true);
}

}  // namespace rollcall::detail
