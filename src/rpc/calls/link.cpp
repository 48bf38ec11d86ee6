#include "rpc/calls/link.h"

#include <vector>

#include "base/text.h"
#include "rpc/calls/recycling.h"
#include "rpc/status/figures.h"

namespace rollcall::detail {

constexpr std::string_view kTimedOut = "it timed out; it may still run or have run";

/// The state behind a call's future. It may outlive the link and the agent.
class OutgoingCall final : public State {
 public:
  OutgoingCall(std::weak_ptr<Link> link, const FunctionName& function, const Signature& types,
               std::size_t size, TimePoint deadline)
      : name(function.text),
        signature(types),
        window(size >= Payload::kLarge ? 1 : 0),
        credit(credit_for(size)),
        header{0, function.hash, types.hash, deadline},
        link_(std::move(link)) {}

  void cancel() override { abort(ErrorCode::cancelled, "it was cancelled"); }
  void expire() { abort(ErrorCode::timeout, kTimedOut); }

  Payload* encoded() override { return &result; }

  std::shared_ptr<Pool> home() const override {
    const auto link = link_.lock();
    return link ? link->pool() : nullptr;
  }

  const std::string name;
  const Signature& signature;
  const std::size_t window;
  const std::uint64_t credit;
  const TimePoint made = coarse_now();
  Payload result;

  // Guarded by the link's lock.
  CallHeader header;
  bool demanded = false;
  std::optional<Timers::Handle> timer;
  std::shared_ptr<Escort> arguments_escort;
  std::shared_ptr<Escort> result_escort;
  std::weak_ptr<Transport> borrower;  // Set if the arguments point into the caller's memory.

 private:
  void help(TimePoint deadline) override {
    const auto link = link_.lock();
    if (const auto transport = link ? link->current_transport() : nullptr) transport->attend(*this, deadline);
  }

  void demand() override {
    if (const auto link = link_.lock()) link->demand(*this);
  }

  void abort(ErrorCode code, std::string_view reason) {
    if (const auto link = link_.lock()) link->abort(*this, code, reason);
  }

  const std::weak_ptr<Link> link_;
};

Link::Link(WorkerInfo worker, std::shared_ptr<Pool> pool, Connector& connector, CallLimits limits)
    : worker_(std::move(worker)), pool_(std::move(pool)), connector_(connector), limits_(limits) {}

std::shared_ptr<State> Link::call(const FunctionName& name, const Signature& signature, Payload&& arguments,
                                  TimePoint deadline, bool wait, Activity::Unit& unit) {
  const std::size_t size = arguments.size();
  const bool borrowed = arguments.is_borrowed();
  Call call = make_recycled<OutgoingCall>(weak_from_this(), name, signature, size, deadline);
  if (size > limits_.call_bytes) {
    fail(*call, ErrorCode::too_large, too_large_reason("the arguments", size, limits_.call_bytes));
  } else if (deadline != kNever && Clock::now() >= deadline) {
    fail(*call, ErrorCode::timeout, "it timed out before it was sent");
  } else if (const Pool* const pool = Pool::current();
             pool != nullptr && !pool->has_room_to_block() && !is_essential(name.text)) {
    fail(*call, ErrorCode::overloaded,
         concat("this worker is overloaded: ", pool->limits().blocked,
                " of its threads already wait in nested calls; return a Future from the handler, or raise "
                "ROLLCALL_MAX_BLOCKED_THREADS"));
  } else {
    start(call, std::move(arguments), wait, unit);
  }
  if (wait) call->wait_until(kNever);  // Even if it is done: the transport was promised a visit.
  if (borrowed) {
    Lock lock(mutex_);
    const std::shared_ptr<Transport> borrower = call->borrower.lock();
    lock.unlock();
    if (borrower) borrower->withdraw(call->header.id);
  }
  return call;
}

void Link::start(const Call& call, Payload&& arguments, bool wait, Activity::Unit& unit) {
  Lock lock(mutex_);
  if (closed_ || credit_used_[call->window] >= limits_.window_bytes) {
    if (const std::optional<Error> refusal = await_credit(*call, lock)) {
      lock.unlock();
      return fail(*call, refusal->code(), refusal->what());
    }
  }
  const std::uint64_t id = call->header.id = ++last_id_;
  credit_used_[call->window] += call->credit;
  calls_.add(id, call);
  unit.take_over();
  call->arguments_escort = std::move(arguments.escort());
  if (call->header.deadline != kNever) {
    call->timer = pool_->timers().schedule(call->header.deadline, [weak = std::weak_ptr(call)] {
      if (const Call expired = weak.lock()) expired->expire();
    });
  }
  if (!transport_) {
    unsent_.emplace(id, std::move(arguments));
    return connect_if_needed();
  }
  send(*call, std::move(arguments));
  const Urgency urgency = wait ? Urgency::sender_waits : calls_.size() > 1 ? Urgency::may_hold : Urgency::now;
  if (urgency == Urgency::may_hold && transport_->is_holding()) return;
  const std::shared_ptr<Transport> transport = transport_;
  lock.unlock();
  transport->flush(urgency);
}

std::optional<Error> Link::await_credit(const OutgoingCall& call, Lock& lock) {
  if (closed_ || is_essential(call.name)) return closed_;
  if (Pool::current() != nullptr) {
    return Error(ErrorCode::overloaded,
                 concat("that worker is overloaded: ", calls_.size(),
                        " calls to it are unanswered; wait for some, or raise ROLLCALL_WINDOW_BYTES"));
  }
  add_demand(+1);
  const bool in_time = credit_freed_.wait_until(lock, waitable(call.header.deadline), [&] {
    return closed_ || credit_used_[call.window] < limits_.window_bytes;
  });
  add_demand(-1);
  if (!in_time) return Error(ErrorCode::timeout, "it timed out behind earlier calls, before it was sent");
  return closed_;
}

void Link::send(OutgoingCall& call, Payload&& arguments) {
  if (arguments.is_borrowed()) call.borrower = transport_;
  transport_->send(call.header, call.name, call.signature, std::move(arguments));
}

void Link::connect_if_needed() {
  if (!unsent_.empty() && !std::exchange(awaiting_connector_, true)) connector_.connect(shared_from_this());
}

void Link::connected(const std::shared_ptr<Transport>& transport) {
  Lock lock(mutex_);
  if (closed_ || transport_) {
    lock.unlock();
    return transport->close();
  }
  transport_ = transport;
  awaiting_connector_ = false;
  transport->set_demand(demand_ > 0);
  for (auto& [id, arguments] : unsent_) send(*calls_.find(id), std::move(arguments));
  unsent_.clear();
  lock.unlock();
  transport->flush(Urgency::now);
}

void Link::settle(std::uint64_t id, Reply&& reply) {
  Lock lock(mutex_);
  const Call call = unsent_.contains(id) ? nullptr : calls_.take(id);
  if (!call) return;
  release(*call);
  lock.unlock();
  if (call->arguments_escort) call->arguments_escort->call_succeeded = !reply.error;
  // A handler that saw its deadline pass may have given up half-way, and its reply may outrun the timer.
  if (call->header.deadline != kNever && Clock::now() >= call->header.deadline) {
    fail(*call, ErrorCode::timeout, kTimedOut);
  } else if (reply.error == ErrorCode::signature_mismatch) {
    fail(*call, *reply.error, concat(reply.payload.text(), ", but here it is ", call->signature.text));
  } else if (reply.error) {
    fail(*call, *reply.error, reply.payload.text());
  } else if (call->claim()) {
    call->result = std::move(reply.payload);
    call->result.escort() = std::move(call->result_escort);
    call->publish();
  }
  retire(*call);
}

void Link::escort_result(std::uint64_t id, const std::shared_ptr<Escort>& escort) {
  const Lock lock(mutex_);
  OutgoingCall* const call = calls_.find(id);
  if (call != nullptr && !call->result_escort) call->result_escort = escort;
}

void Link::release(OutgoingCall& call) {
  const bool was_full = credit_used_[call.window] >= limits_.window_bytes;
  credit_used_[call.window] -= call.credit;
  if (was_full) credit_freed_.notify_all();
  if (std::exchange(call.demanded, false)) add_demand(-1);
}

void Link::retire(OutgoingCall& call) {
  call.arguments_escort.reset();
  call.result_escort.reset();
  if (call.timer) pool_->timers().cancel(*call.timer);
  pool_->activity().end();
}

void Link::fail(OutgoingCall& call, ErrorCode code, std::string_view reason) const {
  if (!call.claim()) return;
  ++failures_;
  call.publish(std::make_exception_ptr(
      Error(code,
            concat("the call to ", quote(call.name), " on worker ", quote(worker_.name), " (rank ",
                   worker_.rank, ") failed: ", reason),
            worker_.name)));
}

void Link::abort(OutgoingCall& call, ErrorCode code, std::string_view reason) {
  Lock lock(mutex_);
  if (!calls_.contains(call.header.id) || call.is_done()) return;
  // The reply may end the call's own unit before its continuations have begun.
  const Activity::Unit aborting(pool_->activity());
  const auto unsent = unsent_.extract(call.header.id);
  const std::shared_ptr<Transport> transport = unsent ? nullptr : transport_;
  if (unsent) {
    release(call);
    calls_.take(call.header.id);
  }
  lock.unlock();
  fail(call, code, reason);
  if (unsent) retire(call);
  if (transport) transport->cancel(call.header.id);
}

void Link::demand(OutgoingCall& call) {
  const Lock lock(mutex_);
  if (calls_.contains(call.header.id) && !std::exchange(call.demanded, true)) add_demand(+1);
}

void Link::add_demand(int change) {
  const bool before = demand_ > 0;
  demand_ += change;
  if (transport_ && before != (demand_ > 0)) transport_->set_demand(!before);
}

void Link::broke(const Transport& transport, const Error& cause) {
  std::shared_ptr<Transport> broken;
  const Lock lock(mutex_);
  if (transport_.get() != &transport) return;
  broken.swap(transport_);
  awaiting_connector_ = true;
  connector_.diagnose(shared_from_this(), cause);
}

void Link::reset(const Error& cause, bool retry_unsent) {
  Lock lock(mutex_);
  if (closed_) return;
  awaiting_connector_ = false;
  if (retry_unsent) connect_if_needed();
  fail_calls(cause, retry_unsent, lock);
}

void Link::close(const Error& cause) {
  Lock lock(mutex_);
  if (closed_) return;
  closed_ = cause;
  credit_freed_.notify_all();
  fail_calls(cause, false, lock);
}

void Link::fail_calls(const Error& cause, bool keep_unsent, Lock& lock) {
  const std::shared_ptr<Transport> transport = std::exchange(transport_, nullptr);
  std::vector<Call> failed;
  calls_.for_each([&](const Call& call) {
    if (!keep_unsent || !unsent_.contains(call->header.id)) failed.push_back(call);
  });
  for (const Call& call : failed) release(*calls_.take(call->header.id));
  decltype(unsent_) dropped;
  if (!keep_unsent) dropped.swap(unsent_);
  lock.unlock();
  if (transport) transport->close();
  for (const Call& call : failed) {
    fail(*call, cause.code(), cause.what());
    retire(*call);
  }
}

std::shared_ptr<Transport> Link::current_transport() {
  const Lock lock(mutex_);
  return transport_;
}

bool Link::has_calls() {
  const Lock lock(mutex_);
  return calls_.size() != 0;
}

PeerStats Link::stats(std::vector<CallInFlight>& oldest) {
  const Lock lock(mutex_);
  std::vector<const OutgoingCall*> open;
  open.reserve(calls_.size());
  calls_.for_each([&](const Call& call) {
    if (!call->is_done()) open.push_back(call.get());
  });
  PeerStats peer{worker_.rank, std::string(transport_ ? transport_->name() : ""), last_id_, failures_,
                 open.size()};
  keep_oldest(open, [](const OutgoingCall* call) { return call->header.id; });
  const TimePoint now = coarse_now();
  for (const OutgoingCall* const call : open) {
    const auto stage =
        unsent_.contains(call->header.id) ? CallInFlight::Stage::connecting : CallInFlight::Stage::sent;
    oldest.push_back({call->name, worker_.rank, stage, now - call->made});
  }
  if (!open.empty()) {
    peer.oldest_function = open[0]->name;
    peer.oldest_age = now - open[0]->made;
  }
  return peer;
}

std::string Link::transport_name() {
  const std::shared_ptr<Transport> transport = current_transport();
  return std::string(transport ? transport->name() : "");
}

}  // namespace rollcall::detail
