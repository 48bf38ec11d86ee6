#include "rpc/objects/object_proxy.h"

#include <rollcall/coroutine.h>

#include <algorithm>
#include <cstring>

#include "base/fork.h"
#include "base/log.h"
#include "base/system.h"
#include "rpc/calls/internal_calls.h"
#include "rpc/objects/object_table.h"
#include "rpc/objects/timings.h"

namespace rollcall::detail {
namespace {

// An object's id has the low bits of its owner's incarnation on top of a counter. Should those bits come
// round again, the successor still refuses the reference, as it has no object with that id.
constexpr int kIncarnationBits = 12;
constexpr int kCounterBits = 64 - kIncarnationBits;

std::uint64_t make_object_id(int incarnation, std::uint64_t counter) {
  return static_cast<std::uint64_t>(incarnation) << kCounterBits |
         counter % (std::uint64_t{1} << kCounterBits);
}

int find_owner_incarnation(const ObjectAddress& address, const Roster& roster) {
  const auto low_bits = static_cast<int>(address.id >> kCounterBits);
  const int present = roster.incarnation(address.owner);
  return present % (1 << kIncarnationBits) == low_bits ? present : low_bits;
}

// The four functions that workers call on each other. Each may safely be repeated.

void add_hold(std::uint64_t object, std::uint64_t hold) {
  current_service<ObjectTable>().add_hold(object, hold, calling_process());
}
ROLLCALL_REGISTER_AS("rollcall.reference.hold", add_hold);

void release_hold(std::uint64_t object, std::uint64_t hold) {
  current_service<ObjectTable>().release_hold(object, hold);
}
ROLLCALL_REGISTER_AS("rollcall.reference.release", release_hold);

void skip_call(const MethodHeader& header) {
  const StreamPosition position = StreamPosition::decode(header);
  if (const auto object = current_service<ObjectTable>().find(position.object))
    object->skip(position, calling_process());
}
ROLLCALL_REGISTER_AS("rollcall.reference.skip", skip_call);

Future<void> expect_references(std::uint64_t call, std::vector<ObjectAddress> addresses) {
  auto& proxies = current_service<ProxyTable>();
  const int callee = calling_rank();
  if (callee < 0)
    throw Refusal(ErrorCode::invalid_argument, "only the job's own workers can send references");
  const auto references = std::make_shared<PayloadReferences>();
  Future<void> received = proxies.receive(references, std::move(addresses));
  proxies.worker().links().to(callee).attach_to_result(call, references);
  return received;
}
ROLLCALL_REGISTER_AS("rollcall.reference.expect", expect_references);

Future<void> pause_on(Pool& pool, Clock::duration time) {
  const Promise<void> over;
  pool.timers().schedule(Clock::now() + time, [over] { over.set_value(); });
  return over.future();
}

// Repeats a call of one of those functions for as long as only its connection fails, up to a limit.
// `attempt`, and all that it has captured, lives until then.
Future<void> retry_while_unavailable(std::shared_ptr<Pool> pool, std::function<Future<void>()> attempt) {
  co_await InternalCoroutine{};
  const Activity::Unit unit(pool->activity());
  for (int attempts = 1;; ++attempts) {
    try {
      const Future<void> answer = attempt();
      co_await answer;
      co_return;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      if (attempts == kMostHoldAttempts) {
        log_warn("giving up on the upkeep of a remote object: ", error.what());
        throw;
      }
    }
    const Future<void> paused = pause_on(*pool, kFirstHoldRetryPause * (1 << (attempts - 1)));
    co_await paused;
  }
}

// The same from any thread, and under any lock but the pool's. A worker that is idle in shutdown() sends
// nothing, because the job may be ending already; the owner then destroys its objects anyway.
void retry_in_background(LocalWorker& worker, std::function<Future<void>()> attempt) {
  Activity& activity = worker.pool()->activity();
  const Activity::Unit unit(activity);
  if (!worker.takes_new_work() && activity.unfinished() == 1) return;
  post_to(*worker.pool(),
          [pool = worker.pool(), attempt = std::move(attempt)] { retry_while_unavailable(pool, attempt); });
}

}  // namespace

ObjectProxy::ObjectProxy(ProxyTable& table, const Roster& roster, ObjectAddress object, std::uint64_t hold_id,
                         bool is_known_to_owner)
    : address(object),
      hold(hold_id),
      owner(roster.find(object.owner)),
      owner_incarnation(find_owner_incarnation(object, roster)),
      worker_(table.worker().weak_from_this()),
      table_(table) {
  if (!is_known_to_owner) return;
  const Promise<void> heard;
  heard.set_value();
  announced_ = heard.future();
}

ObjectProxy::~ObjectProxy() {
  if (process_.is_inherited()) return;
  const std::shared_ptr<LocalWorker> worker = worker_.lock();
  if (!worker) return;
  table_.forget(address);
  retry_in_background(*worker, [worker, object = address, incarnation = owner_incarnation, hold = hold] {
    return call_internal(worker->links().to(object.owner, incarnation), release_hold, object.id, hold);
  });
}

Future<void> ObjectProxy::announce() {
  MutexLock lock(mutex_);
  if (announced_.valid() && !(announced_.state().is_done() && announced_.state().error())) return announced_;
  const Promise<void> announced;
  announced_ = announced.future();
  lock.unlock();
  const std::shared_ptr<LocalWorker> alive = worker();
  const Future<void> heard = retry_while_unavailable(
      alive->pool(), [alive, object = address, incarnation = owner_incarnation, hold = hold] {
        return call_internal(alive->links().to(object.owner, incarnation), add_hold, object.id, hold);
      });
  // The task keeps the proxy alive, so that the release of the hold cannot overtake its announcement.
  heard.state().when_done(make_task([self = shared_from_this(), heard, announced] {
    try {
      heard.wait();
    } catch (const Error& error) {
      // The object of a lost owner is gone, whoever holds it.
      if (error.code() != ErrorCode::worker_lost) announced.set_exception(std::make_exception_ptr(error));
    }
    announced.set_value();
  }));
  return announced.future();
}

std::shared_ptr<LocalWorker> ObjectProxy::worker() const {
  if (process_.is_inherited()) throw inherited_error("this RRef");
  if (std::shared_ptr<LocalWorker> alive = worker_.lock()) return alive;
  throw Error(ErrorCode::not_initialized, "this RRef belongs to a job that this worker has left");
}

StreamPosition ObjectProxy::begin_call() {
  if (process_.is_inherited()) throw inherited_error("this RRef");
  const MutexLock lock(mutex_);
  auto stream = std::ranges::find(streams_, std::this_thread::get_id(), &Stream::thread);
  if (stream == streams_.end())
    stream = std::ranges::find_if(streams_, [](const Stream& each) { return each.open.empty(); });
  if (stream == streams_.end()) stream = streams_.emplace(stream);
  stream->thread = std::this_thread::get_id();
  stream->open.insert(stream->open.end(), stream->next);
  return {address.id, hold, static_cast<std::uint64_t>(stream - streams_.begin()), stream->next++,
          *stream->open.begin()};
}

void ObjectProxy::end_call(const StreamPosition& position, bool has_run) {
  if (process_.is_inherited()) return;
  {
    const MutexLock lock(mutex_);
    streams_[position.stream].open.erase(position.number);
  }
  if (has_run) return;
  // The owner is told even if every later call has failed here too: one of them may have arrived there, and
  // would wait for this one for ever, holding up shutdown().
  if (const std::shared_ptr<LocalWorker> worker = worker_.lock()) {
    retry_in_background(*worker, [worker, self = shared_from_this(), position] {
      return call_internal(worker->links().to(self->address.owner, self->owner_incarnation), skip_call,
                           position.encode());
    });
  }
}

ProxyTable::ProxyTable(LocalWorker& worker) : worker_(worker) {
  std::memcpy(&last_id_, random_bytes(sizeof last_id_).data(), sizeof last_id_);
}

std::shared_ptr<ObjectProxy> ProxyTable::create(const Target& owner) {
  const std::shared_ptr<const Roster> roster = worker_.view()->roster;
  const int rank = roster->find(owner).rank;
  const MutexLock lock(mutex_);
  const ObjectAddress address{rank, make_object_id(roster->incarnation(rank), ++last_id_)};
  auto proxy = std::make_shared<ObjectProxy>(*this, *roster, address, ++last_id_, true);
  proxies_[address] = proxy;
  return proxy;
}

std::shared_ptr<ObjectProxy> ProxyTable::acquire(const ObjectAddress& address) {
  const MutexLock lock(mutex_);
  if (const auto found = proxies_.find(address); found != proxies_.end()) {
    if (std::shared_ptr<ObjectProxy> known = found->second.lock()) return known;
  }
  const std::shared_ptr<const View> view = worker_.view();
  if (view->is_elastic && !view->roster->has_rank(address.owner)) {
    throw Refusal(ErrorCode::unavailable,
                  concat("an RRef's owner, rank ", address.owner, ", is not known to its receiver yet"));
  }
  auto proxy = std::make_shared<ObjectProxy>(*this, *view->roster, address, ++last_id_, false);
  proxies_[address] = proxy;
  return proxy;
}

void ProxyTable::forget(const ObjectAddress& address) {
  const MutexLock lock(mutex_);
  const auto found = proxies_.find(address);
  if (found != proxies_.end() && found->second.expired()) proxies_.erase(found);
}

std::vector<ObjectAddress> ProxyTable::addresses_in(const PayloadReferences& references) const {
  std::vector<ObjectAddress> addresses;
  addresses.reserve(references.proxies.size());
  for (const std::shared_ptr<ObjectProxy>& proxy : references.proxies) addresses.push_back(proxy->address);
  return addresses;
}

Future<void> ProxyTable::receive(std::shared_ptr<PayloadReferences> references,
                                 std::vector<ObjectAddress> addresses) {
  co_await InternalCoroutine{};
  std::sort(addresses.begin(), addresses.end());  // For read_reference() to search.
  std::vector<Future<void>> announcements;
  announcements.reserve(addresses.size());
  for (const ObjectAddress& address : addresses)
    announcements.push_back(references->proxies.emplace_back(acquire(address))->announce());
  for (const Future<void>& announced : announcements) co_await announced;
}

Future<void> ProxyTable::send_ahead_of_result(ProcessId caller, std::uint64_t call_id,
                                              const PayloadReferences& references) {
  return retry_while_unavailable(worker_.pool(), [worker = worker_.shared_from_this(), caller, call_id,
                                                  addresses = addresses_in(references)] {
    return call_internal(worker->links().to(caller.rank, caller.incarnation), expect_references, call_id,
                         addresses);
  });
}

}  // namespace rollcall::detail
