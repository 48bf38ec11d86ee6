#include "rpc/objects/references.h"

#include <rollcall/coroutine.h>

#include <algorithm>
#include <cstring>

#include "base/fork.h"
#include "base/log.h"
#include "base/system.h"
#include "rpc/calls/own_calls.h"
#include "rpc/objects/object_table.h"

namespace rollcall::detail {
namespace {

// The functions that workers call on each other. Each may safely be repeated.

int calling_rank() { return IncomingCall::current()->session().caller().rank; }

void add_hold(std::uint64_t object, std::uint64_t hold) {
  serving_runtime()->objects().add_hold(object, hold, calling_rank());
}
ROLLCALL_REGISTER_AS("rollcall.reference.hold", add_hold);

void release_hold(std::uint64_t object, std::uint64_t hold) {
  serving_runtime()->objects().release_hold(object, hold);
}
ROLLCALL_REGISTER_AS("rollcall.reference.release", release_hold);

void skip_turn(const MethodHeader& header) {
  const Turn turn = Turn::decode(header);
  if (const auto object = serving_runtime()->objects().find(turn.object)) object->skip(turn, calling_rank());
}
ROLLCALL_REGISTER_AS("rollcall.reference.skip", skip_turn);

Future<void> expect_references(std::uint64_t call, std::vector<ObjectAddress> addresses) {
  const std::shared_ptr<Runtime> runtime = serving_runtime();
  const int callee = runtime->roster().find(calling_rank()).rank;
  const auto escort = std::make_shared<Escort>();
  Future<void> held = take_over(*runtime, escort, std::move(addresses));
  runtime->links().to(callee).escort_result(call, escort);
  return held;
}
ROLLCALL_REGISTER_AS("rollcall.reference.expect", expect_references);

Future<void> pause_on(Pool& pool, Clock::duration time) {
  const Promise<void> over;
  pool.timers().schedule(Clock::now() + time, [over] { over.set_value(); });
  return over.future();
}

// Repeats one of them while only its connection fails, for some two seconds. `attempt` lives until then, with
// all that it holds.
Future<void> insist(std::shared_ptr<Pool> pool, std::function<Future<void>()> attempt) {
  co_await Internal{};
  constexpr int kMostAttempts = 8;
  const Activity::Unit unit(pool->activity());
  for (int attempts = 1;; ++attempts) {
    try {
      const Future<void> answer = attempt();
      co_await answer;
      co_return;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      if (attempts == kMostAttempts) {
        log_warn("giving up on the upkeep of a remote object: ", error.what());
        throw;
      }
    }
    const Future<void> paused = pause_on(*pool, std::chrono::milliseconds(8 << attempts));
    co_await paused;
  }
}

// From any thread, and under any lock but the pool's. A worker that has drained stays quiet, as the job may
// be ending; its objects then go with it.
void insist_later(Runtime& runtime, std::function<Future<void>()> attempt) {
  Activity& activity = runtime.pool()->activity();
  const Activity::Unit unit(activity);
  if (!runtime.takes_new_work() && activity.unfinished() == 1) return;
  post_to(*runtime.pool(), [pool = runtime.pool(), attempt = std::move(attempt)] { insist(pool, attempt); });
}

Future<void> answer_in_time(std::shared_ptr<IncomingCall> call, std::shared_ptr<Reply> reply,
                            std::vector<Future<void>> conditions) {
  co_await Internal{};
  const std::shared_ptr<Escort> escort = std::move(reply->payload.escort());
  const int caller = call->session().caller().rank;
  const std::uint64_t id = call->header().id;
  const auto bytes = static_cast<std::int64_t>(reply->payload.size());
  call->session().add_delayed_replies(bytes);
  try {
    for (const Future<void>& condition : conditions) co_await condition;
    if (escort && caller >= 0) {
      const std::shared_ptr<Runtime> runtime = serving_runtime();
      const Future<void> held = insist(runtime->pool(), [&] {
        return call_own(*runtime, caller, expect_references, id, addresses_in(*escort));
      });
      co_await held;
    }
  } catch (const Error& error) {
    *reply = Reply::failure(error.code(), concat("its references could not be handed over: ", error.what()));
  }
  if (call->session().dispatcher().stage() == Dispatcher::Stage::leaving) {
    call->session().forget(id);
  } else {
    call->session().answer(id, call->is_unwanted() ? call->reply_for_unwanted() : std::move(*reply));
  }
  call->session().add_delayed_replies(-bytes);
}

struct TurnEscort final : Escort {
  explicit TurnEscort(std::shared_ptr<Hold> on) : hold(std::move(on)), turn(hold->take_turn()) {}
  ~TurnEscort() override { hold->end_turn(turn, call_succeeded); }

  const std::shared_ptr<Hold> hold;
  const Turn turn;
};

Hold& checked(const std::shared_ptr<Hold>& hold) {
  if (!hold) throw_empty_handle("RRef");
  return *hold;
}

void add_to_escort(Payload& payload, const std::shared_ptr<Hold>& hold) {
  if (!payload.escort()) payload.escort() = std::make_shared<Escort>();
  payload.escort()->holds.push_back(hold);
}

}  // namespace

Hold::Hold(Runtime& runtime, ObjectAddress object, std::uint64_t hold_id, bool is_known_to_owner)
    : address(object),
      id(hold_id),
      owner(runtime.roster().find(object.owner)),
      runtime_(runtime.weak_from_this()) {
  if (!is_known_to_owner) return;
  const Promise<void> heard;
  heard.set_value();
  announced_ = heard.future();
}

Future<void> Hold::announce() {
  std::unique_lock lock(mutex_);
  if (announced_.valid() && !(announced_.state().is_done() && announced_.state().error())) return announced_;
  const Promise<void> announced;
  announced_ = announced.future();
  lock.unlock();
  const std::shared_ptr<Runtime> alive = runtime();
  const Future<void> heard = insist(alive->pool(), [alive, address = address, id = id] {
    return call_own(*alive, address.owner, add_hold, address.id, id);
  });
  // The task keeps the hold, so that its release cannot overtake this.
  heard.state().when_done(make_task([self = shared_from_this(), heard, announced] {
    try {
      heard.wait();
    } catch (const Error& error) {
      // The object of a lost owner is gone whoever holds it.
      if (error.code() != ErrorCode::worker_lost) announced.set_exception(std::make_exception_ptr(error));
    }
    announced.set_value();
  }));
  return announced.future();
}

Hold::~Hold() {
  if (process_.is_inherited()) return;
  const std::shared_ptr<Runtime> runtime = runtime_.lock();
  if (!runtime) return;
  runtime->references().forget(address);
  insist_later(*runtime, [runtime, object = address, hold = id] {
    return call_own(*runtime, object.owner, release_hold, object.id, hold);
  });
}

std::shared_ptr<Runtime> Hold::runtime() const {
  if (process_.is_inherited()) throw inherited_error("this RRef");
  if (std::shared_ptr<Runtime> alive = runtime_.lock()) return alive;
  throw Error(ErrorCode::not_initialized, "this RRef belongs to a job that this worker has left");
}

Turn Hold::take_turn() {
  if (process_.is_inherited()) throw inherited_error("this RRef");
  const std::lock_guard lock(mutex_);
  auto stream = std::ranges::find(streams_, std::this_thread::get_id(), &Stream::thread);
  if (stream == streams_.end())
    stream = std::ranges::find_if(streams_, [](const Stream& each) { return each.open.empty(); });
  if (stream == streams_.end()) stream = streams_.emplace(stream);
  stream->thread = std::this_thread::get_id();
  stream->open.insert(stream->open.end(), stream->next);
  return {address.id, id, static_cast<std::uint64_t>(stream - streams_.begin()), stream->next++,
          *stream->open.begin()};
}

void Hold::end_turn(const Turn& turn, bool was_used) {
  if (process_.is_inherited()) return;
  {
    const std::lock_guard lock(mutex_);
    streams_[turn.stream].open.erase(turn.number);
  }
  // Even if every later call has failed too, one may be waiting on the owner, and would hold up shutdown().
  if (was_used) return;
  if (const std::shared_ptr<Runtime> runtime = runtime_.lock()) {
    insist_later(*runtime, [runtime, self = shared_from_this(), turn] {
      return call_own(*runtime, self->address.owner, skip_turn, turn.encode());
    });
  }
}

References::References(Runtime& runtime) : runtime_(runtime) {
  std::memcpy(&last_id_, random_bytes(sizeof last_id_).data(), sizeof last_id_);
}

std::shared_ptr<Hold> References::create(int owner) {
  const std::lock_guard lock(mutex_);
  const ObjectAddress address{owner, ++last_id_};
  auto hold = std::make_shared<Hold>(runtime_, address, ++last_id_, true);
  holds_[address] = hold;
  return hold;
}

std::shared_ptr<Hold> References::acquire(const ObjectAddress& address) {
  const std::lock_guard lock(mutex_);
  if (const auto found = holds_.find(address); found != holds_.end()) {
    if (std::shared_ptr<Hold> known = found->second.lock()) return known;
  }
  auto hold = std::make_shared<Hold>(runtime_, address, ++last_id_, false);
  holds_[address] = hold;
  return hold;
}

void References::forget(const ObjectAddress& address) {
  const std::lock_guard lock(mutex_);
  const auto found = holds_.find(address);
  if (found != holds_.end() && found->second.expired()) holds_.erase(found);
}

std::vector<ObjectAddress> addresses_in(const Escort& escort) {
  std::vector<ObjectAddress> addresses;
  addresses.reserve(escort.holds.size());
  for (const std::shared_ptr<Hold>& hold : escort.holds) addresses.push_back(hold->address);
  return addresses;
}

Future<void> take_over(Runtime& runtime, std::shared_ptr<Escort> escort,
                       std::vector<ObjectAddress> addresses) {
  co_await Internal{};
  std::sort(addresses.begin(), addresses.end());  // For read_reference() to search.
  std::vector<Future<void>> announcements;
  announcements.reserve(addresses.size());
  for (const ObjectAddress& address : addresses) {
    announcements.push_back(escort->holds.emplace_back(runtime.references().acquire(address))->announce());
  }
  for (const Future<void>& announced : announcements) co_await announced;
}

void answer_with_references(std::shared_ptr<IncomingCall> call, Reply&& reply,
                            std::vector<Future<void>> conditions) {
  answer_in_time(std::move(call), std::make_shared<Reply>(std::move(reply)), std::move(conditions));
}

WorkerInfo owner_of(const std::shared_ptr<Hold>& hold) { return checked(hold).owner; }

void write_reference(Writer& out, const std::shared_ptr<Hold>& hold) {
  out.write(hold ? hold->address : ObjectAddress{});
  if (!hold) return;
  hold->runtime();  // Throws if the reference is left over from another job.
  add_to_escort(out.payload(), hold);
}

// A result has had its holds since before it arrived. Arguments get theirs now, while the caller's still
// stand.
std::shared_ptr<Hold> read_reference(Reader& in) {
  const auto address = in.read<ObjectAddress>();
  if (address.owner == -1) return nullptr;
  if (const Escort* const escort = in.payload().escort().get()) {
    const auto found = std::ranges::lower_bound(escort->holds, address, {}, &Hold::address);
    if (found != escort->holds.end() && (*found)->address == address) return *found;
  }
  IncomingCall* const call = IncomingCall::current();
  if (call == nullptr) in.fail("an RRef in it was never handed over");
  const std::shared_ptr<Runtime> runtime = serving_runtime();
  if (!runtime->roster().has_rank(address.owner)) in.fail("an RRef's owner is not in this job");
  std::shared_ptr<Hold> hold = runtime->references().acquire(address);
  if (Future<void> announced = hold->announce(); !announced.ready() || announced.state().error())
    call->reply_after(std::move(announced));
  return hold;
}

ObjectCall ObjectCall::to_constructor(AgentCore& agent, const Target& owner) {
  const std::shared_ptr<Runtime> runtime = agent.runtime("remote()");
  ObjectCall call(runtime->references().create(runtime->roster().find(owner).rank), owner);
  Writer(call.arguments_, false).write(ConstructorHeader{call.hold_->address.id, call.hold_->id});
  add_to_escort(call.arguments_, call.hold_);
  return call;
}

ObjectCall ObjectCall::to_method(const std::shared_ptr<Hold>& hold, Duration timeout, bool detached) {
  const Target owner = Target(checked(hold).address.owner).timeout(timeout);
  ObjectCall call(hold, detached ? owner.detached() : owner);
  const auto escort = std::make_shared<TurnEscort>(hold);
  Writer(call.arguments_, false).write(escort->turn.encode());
  call.arguments_.escort() = escort;
  return call;
}

std::shared_ptr<State> ObjectCall::send_encoded(const FunctionName& name, const Signature& signature,
                                                bool wait) {
  if (wait && HostedObject::runs_on_this_thread(hold_->address.id)) {
    throw Error(ErrorCode::invalid_argument,
                concat("rpc_sync of ", quote(name.text),
                       " from a method of the same object would wait for itself; call it directly"));
  }
  return hold_->runtime()->call(owner_, name, signature, std::move(arguments_), wait);
}

}  // namespace rollcall::detail
