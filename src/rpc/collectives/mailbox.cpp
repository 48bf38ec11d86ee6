#include "rpc/collectives/mailbox.h"

#include <numeric>

#include "base/text.h"
#include "rpc/calls/internal_calls.h"
#include "rpc/collectives/take_function.h"
#include "rpc/collectives/timings.h"

namespace rollcall::detail {
namespace {

// The job's barrier moves the number of the next collective of all workers on to a multiple of this. The
// workers then agree on it again, even if they had called different numbers of collectives before.
constexpr std::uint64_t kNumbersPerBarrier = std::uint64_t{1} << 32;
constexpr std::size_t kFailuresKept = 16;

// A member may regroup while its all_reduce_async is under way, so what was offered must outlast its group.
constexpr std::size_t kAbandonedGroupsKept = 8;

constexpr std::size_t kLargestSentAhead = std::size_t{32} << 10;

std::optional<CollectiveMessage> decode_early(const std::optional<Payload>& encoded) {
  if (!encoded || encoded->size() == 0) return std::nullopt;
  return decode<CollectiveMessage>(*encoded);
}

std::uint64_t number_after_barrier(std::uint64_t number) {
  return (number / kNumbersPerBarrier + 1) * kNumbersPerBarrier;
}

CollectiveMessage message_for(const Error& error) {
  return {.failure =
              CollectiveFailure{static_cast<std::uint16_t>(error.code()), error.what(), error.worker()}};
}

Future<CollectiveMessage> serve_take(const GroupId& group, std::uint64_t number, std::uint64_t slot) {
  if (calling_rank() < 0)
    throw Refusal(ErrorCode::invalid_argument, "only the job's own workers take part in collectives");
  return current_service<Mailbox>().take({group, number}, slot, *IncomingCall::current());
}
ROLLCALL_REGISTER_AS(kTakeFunction, serve_take);

}  // namespace

std::uint64_t early_key(const CollectiveId& collective, std::uint64_t slot) {
  const GroupId& group = collective.group;
  std::uint64_t key = 0;
  for (const std::uint64_t part : {group.name, group.sequence.coordinator, group.sequence.formed,
                                   group.sequence.renewed, group.members, collective.number, slot}) {
    key = (key ^ part) * 0x9e3779b97f4a7c15;
    key ^= key >> 32;
  }
  return key;
}

Future<CollectiveMessage> take_from(Callee callee, const CollectiveId& collective, std::uint64_t slot) {
  return call_internal(callee, serve_take, collective.group, collective.number, slot);
}

std::shared_ptr<const GroupMembers> Mailbox::world() {
  const MutexLock lock(mutex_);
  if (!world_) {
    const std::shared_ptr<const View> view = worker_.view();
    std::vector<int> ranks(view->founders);
    std::iota(ranks.begin(), ranks.end(), 0);
    world_ = std::make_shared<const GroupMembers>(std::move(ranks), std::vector<int>(view->founders),
                                                  view->joined_late(view->own_rank) ? -1 : view->own_rank);
  }
  return world_;
}

CollectiveId Mailbox::open(std::shared_ptr<const GroupMembers> members, Interrupt interrupt) {
  MutexLock lock(mutex_);
  // A worker that has passed the barrier may call a handler here before our own thread has woken from it.
  if (const Barrier barrier = barrier_; barrier && members->id == world_->id) {
    lock.unlock();
    const bool has_opened = (*barrier)();
    lock.lock();
    if (has_opened) pass(barrier);
  }
  if (in_shutdown_) {
    throw Error(ErrorCode::unavailable,
                concat("a collective cannot begin: this worker is in ", in_leave_ ? "leave()" : "shutdown()"),
                worker_.self().name);
  }
  if (is_abandoned(members->id)) {
    throw Error(ErrorCode::unavailable,
                "a collective cannot begin: this worker has called regroup() since it got this group",
                worker_.self().name);
  }
  History& history = groups_[members->id];
  if (!history.members) history.members = members;
  const CollectiveId collective{members->id, history.next++};
  running_.emplace(collective, Running{std::move(members), std::move(interrupt)});
  return collective;
}

void Mailbox::close(const CollectiveId& collective, const std::optional<Error>& failure) {
  Slots offered;  // Destroyed after the lock is released, as that may complete the collective's future.
  MutexLock lock(mutex_);
  running_.erase(collective);
  if (!failure) return;
  auto& failures = groups_[collective.group].failures;
  failures.emplace(collective.number, *failure);
  if (failures.size() > kFailuresKept) failures.erase(failures.begin());
  const auto last = slots_.lower_bound({{collective.group, collective.number + 1}});
  for (auto entry = slots_.lower_bound({collective}); entry != last;) {
    const auto current = entry++;
    if (current->second.is_offered) offered.insert(slots_.extract(current));
  }
  refuse_takers(slots_.lower_bound({collective}), last, lock);
}

void Mailbox::offer(const CollectiveId& collective, std::uint64_t slot, int taker,
                    CollectiveMessage message) {
  put({collective, slot, taker}, std::move(message), false);
}

void Mailbox::offer_early(const CollectiveId& collective, std::uint64_t slot, int taker,
                          CollectiveMessage message, bool may_be_withdrawn) {
  MutexLock lock(mutex_);
  const std::shared_ptr<Session> session = takers_[taker].lock();
  const auto oldest = running_.lower_bound({collective.group});
  message.ended_below =
      oldest != running_.end() && oldest->first.group == collective.group ? oldest->first.number : 0;
  lock.unlock();
  std::size_t size = message.numbers.size();
  for (const Contribution& share : message.shares)
    size += sizeof share + share.bytes.size() + share.references.size() * sizeof(ObjectAddress);
  // An empty payload tells the taker to ask at once.
  const bool is_sent = size <= kLargestSentAhead && !may_be_withdrawn;
  Payload encoded;
  if (session && is_sent) Writer(encoded, false).write(message);
  const bool was_told = session && session->send_early(early_key(collective, slot), std::move(encoded));
  put({collective, slot, taker}, std::move(message), was_told && is_sent);
}

std::optional<CollectiveMessage> Mailbox::await_early(Link& sender, const CollectiveId& collective,
                                                      std::uint64_t slot) {
  return decode_early(sender.await_early(early_key(collective, slot)));
}

std::optional<CollectiveMessage> Mailbox::find_early(Link& sender, const CollectiveId& collective,
                                                     std::uint64_t slot) {
  return decode_early(sender.take_early(early_key(collective, slot)));
}

void Mailbox::forget_sent(const CollectiveId& first_kept, int taker) {
  const MutexLock lock(mutex_);
  for (auto entry = slots_.lower_bound({{first_kept.group}});
       entry != slots_.end() && entry->first.collective < first_kept;)
    entry = entry->second.was_sent && entry->first.taker == taker ? slots_.erase(entry) : std::next(entry);
}

void Mailbox::put(const SlotAddress& address, CollectiveMessage message, bool was_sent) {
  MutexLock lock(mutex_);
  const auto [entry, is_first] = slots_.try_emplace(address);
  entry->second.was_sent = was_sent;
  const Promise<CollectiveMessage> promise = entry->second.message;
  entry->second.is_offered = true;
  if (!is_first) slots_.erase(entry);
  lock.unlock();
  promise.set_value(std::move(message));
}

Future<CollectiveMessage> Mailbox::take(const CollectiveId& collective, std::uint64_t slot,
                                        IncomingCall& call) {
  MutexLock lock(mutex_);
  takers_[call.session().caller().rank] = call.session().weak_from_this();
  const auto entry = slots_.try_emplace({collective, slot, call.session().caller().rank}).first;
  Future<CollectiveMessage> message = entry->second.message.future();
  if (entry->second.is_offered) {
    slots_.erase(entry);
  } else {
    entry->second.call = call.share();
    refuse_takers(entry, std::next(entry), lock);
  }
  return message;
}

void Mailbox::abandon(std::uint64_t name, const GroupSequence& sequence) {
  MutexLock lock(mutex_);
  std::vector<GroupSequence>& latest = abandoned_[name];
  if (!latest.empty() && latest.back() >= sequence) return;
  if (latest.size() == kAbandonedGroupsKept) latest.erase(latest.begin());
  latest.push_back(sequence);
  groups_.erase(groups_.lower_bound({name}), groups_.lower_bound({name, latest.front()}));
  sweep(lock);
}

bool Mailbox::is_abandoned(const GroupId& group) const {
  const auto latest = abandoned_.find(group.name);
  return latest != abandoned_.end() && !latest->second.empty() && group.sequence <= latest->second.back();
}

std::optional<Error> Mailbox::find_refusal(const CollectiveId& collective) {
  if (running_.contains(collective)) return std::nullopt;
  const History none;
  const auto found = groups_.find(collective.group);
  const History& history = found != groups_.end() ? found->second : none;
  const auto called_instead = [this](ErrorCode code, std::string_view where) {
    const WorkerInfo& self = worker_.self();
    return Error(code,
                 concat("worker ", describe_worker(self.name, self.rank), " called ", where, " instead"),
                 self.name);
  };
  if (collective.number < history.next) {
    // A failure that is too old to be remembered was most likely the same as the oldest that is.
    const auto failure = history.failures.lower_bound(collective.number);
    if (failure == history.failures.end()) return called_instead(ErrorCode::invalid_argument, "barrier()");
    // A worker that is leaving without shutdown() gives no answer. The taker then learns that it is lost.
    if (failure->second.code() == ErrorCode::not_initialized) return std::nullopt;
    return failure->second;
  }
  if (is_abandoned(collective.group)) return called_instead(ErrorCode::unavailable, "regroup()");
  if (in_leave_) {
    const WorkerInfo& self = worker_.self();
    return Error(ErrorCode::worker_lost,
                 concat("worker ", describe_worker(self.name, self.rank), " has left the job"), self.name);
  }
  if (in_shutdown_) return called_instead(ErrorCode::unavailable, "shutdown()");
  if (barrier_ && collective.group == world_->id && collective.number < number_after_barrier(history.next)) {
    return called_instead(ErrorCode::invalid_argument, "barrier()");
  }
  return std::nullopt;
}

void Mailbox::refuse_takers(Slots::iterator first, Slots::iterator last, Lock& lock) {
  std::vector<std::pair<Promise<CollectiveMessage>, Error>> refused;
  while (first != last) {
    const std::optional<Error> refusal =
        first->second.is_offered ? std::nullopt : find_refusal(first->first.collective);
    if (refusal) refused.emplace_back(first->second.message, *refusal);
    first = refusal ? slots_.erase(first) : std::next(first);
  }
  const bool is_leaving = in_leave_;
  lock.unlock();
  for (const auto& [promise, error] : refused) {
    // As the failure of the call itself, so that the taker's link knows that this worker is leaving.
    if (is_leaving && error.code() == ErrorCode::worker_lost && error.worker() == worker_.self().name) {
      promise.set_exception(std::make_exception_ptr(Refusal(error.code(), error.what(), error.worker())));
    } else {
      promise.set_value(message_for(error));
    }
  }
}

void Mailbox::sweep(Lock& lock) {
  Slots dropped;
  const std::shared_ptr<const View> view = worker_.view();
  for (auto entry = slots_.begin(); entry != slots_.end();) {
    const auto current = entry++;
    const auto& [address, slot] = *current;
    if (running_.contains(address.collective)) continue;
    const std::shared_ptr<const IncomingCall> call = slot.call.lock();
    const bool is_unwanted =
        slot.is_offered ? !groups_.contains(address.collective.group) : !call || call->is_unwanted();
    if (is_unwanted || view->is_lost(address.taker)) dropped.insert(slots_.extract(current));
  }
  refuse_takers(slots_.begin(), slots_.end(), lock);
}

void Mailbox::during_barrier(const std::function<void()>& barrier, std::function<bool()> has_opened) {
  world();
  const auto entered = std::make_shared<const std::function<bool()>>(std::move(has_opened));
  {
    MutexLock lock(mutex_);
    barrier_ = entered;
    refuse_takers(slots_.begin(), slots_.end(), lock);
  }
  try {
    barrier();
  } catch (...) {
    const MutexLock lock(mutex_);
    barrier_ = nullptr;
    throw;
  }
  const MutexLock lock(mutex_);
  pass(entered);
}

void Mailbox::pass(const Barrier& barrier) {
  if (barrier_ != barrier) return;
  barrier_ = nullptr;
  std::uint64_t& next = groups_[world_->id].next;
  next = number_after_barrier(next);
}

void Mailbox::note_loss(int rank, const Error& error) {
  const std::shared_ptr<const View> view = worker_.view();
  std::vector<CollectiveId> affected;
  MutexLock lock(mutex_);
  for (const auto& [collective, running] : running_) {
    if (running.members->position_of(rank) >= 0) affected.push_back(collective);
  }
  // Groups that an earlier loss has ended would pile up as workers come and go. Their members all learn of
  // that loss from the leader, and so need no history to hear of it.
  if (view->is_elastic && !view->is_over()) {
    View earlier = *view;
    std::erase_if(earlier.losses, [rank](const Loss& loss) { return loss.rank == rank; });
    std::erase_if(groups_, [&](const auto& entry) {
      mutex_.assume_held();
      const auto& [group, history] = entry;
      const auto next_running = running_.lower_bound({group});
      const bool is_running = next_running != running_.end() && next_running->first.group == group;
      return !is_running && history.members && history.members->find_loss(earlier);
    });
  }
  sweep(lock);
  if (affected.empty() || !view->find_loss(rank)->has_left) return interrupt(affected, error);
  worker_.pool()->timers().schedule(Clock::now() + kTimeToFinishWithoutLeaver,
                                    [this, affected, error] { interrupt(affected, error); });
}

void Mailbox::interrupt(const std::vector<CollectiveId>& collectives, const Error& error) {
  std::vector<Interrupt> interrupts;
  MutexLock lock(mutex_);
  for (const CollectiveId& collective : collectives) {
    if (const auto found = running_.find(collective); found != running_.end())
      interrupts.push_back(found->second.interrupt);
  }
  lock.unlock();
  for (const Interrupt& each : interrupts) each(error);
}

void Mailbox::enter_shutdown() {
  MutexLock lock(mutex_);
  in_shutdown_ = true;
  refuse_takers(slots_.begin(), slots_.end(), lock);
}

void Mailbox::enter_leave() {
  MutexLock lock(mutex_);
  in_shutdown_ = in_leave_ = true;
  refuse_takers(slots_.begin(), slots_.end(), lock);
}

bool Mailbox::has_offers() {
  const std::shared_ptr<const View> view = worker_.view();
  const MutexLock lock(mutex_);
  return std::ranges::any_of(slots_, [&](const auto& entry) {
    mutex_.assume_held();
    const auto history = groups_.find(entry.first.collective.group);
    return entry.second.is_offered && !entry.second.was_sent && history != groups_.end() &&
           history->second.members && !history->second.members->find_loss(*view);
  });
}

void Mailbox::clear() {
  Slots dropped;
  const MutexLock lock(mutex_);
  dropped.swap(slots_);
}

}  // namespace rollcall::detail
