#include "rpc/collectives/mailbox.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "rpc/calls/own_calls.h"
#include "rpc/collectives/take_function.h"

namespace rollcall::detail {
namespace {

// The job's barrier moves every worker on to the next multiple of this, whatever each did before it.
constexpr std::uint64_t kNumbersPerBarrier = std::uint64_t{1} << 32;
constexpr std::size_t kFailuresKept = 16;

std::uint64_t number_after_barrier(std::uint64_t number) {
  return (number / kNumbersPerBarrier + 1) * kNumbersPerBarrier;
}

Parcel parcel_for(const Error& error) {
  return {.failure =
              CollectiveFailure{static_cast<std::uint16_t>(error.code()), error.what(), error.worker()}};
}

Future<Parcel> serve_take(std::uint64_t group, std::uint64_t number, std::uint64_t slot) {
  const int taker = IncomingCall::current()->session().caller().rank;
  if (taker < 0)
    throw Refusal(ErrorCode::invalid_argument, "only the job's own workers take part in collectives");
  return serving_runtime()->mailbox().take({group, number}, slot, taker);
}
ROLLCALL_REGISTER_AS(kTakeFunction, serve_take);

}  // namespace

Future<Parcel> take_from(Runtime& runtime, int rank, const Ticket& ticket, std::uint64_t slot) {
  return call_own(runtime, rank, serve_take, ticket.group, ticket.number, slot);
}

Members::Members(std::vector<int> ascending, int own_rank)
    : ranks(std::move(ascending)),
      position(position_of(own_rank)),
      id(hash_text({reinterpret_cast<const char*>(ranks.data()), ranks.size() * sizeof(int)})) {}

int Members::position_of(int rank) const {
  const auto found = std::ranges::lower_bound(ranks, rank);
  return found != ranks.end() && *found == rank ? static_cast<int>(found - ranks.begin()) : -1;
}

std::shared_ptr<const Members> Mailbox::world() {
  const Lock lock(mutex_);
  if (!world_) {
    std::vector<int> ranks(runtime_.roster().size());
    std::iota(ranks.begin(), ranks.end(), 0);
    world_ = std::make_shared<const Members>(std::move(ranks), runtime_.roster().self().rank);
  }
  return world_;
}

Ticket Mailbox::open(std::shared_ptr<const Members> members, Interrupt interrupt) {
  Lock lock(mutex_);
  // A worker that has passed the barrier may call a handler here before our own thread has woken from it.
  if (const Barrier barrier = barrier_; barrier && members->id == world_->id) {
    lock.unlock();
    const bool has_opened = (*barrier)();
    lock.lock();
    if (has_opened) pass(barrier);
  }
  if (in_shutdown_) {
    throw Error(ErrorCode::unavailable, "a collective cannot begin: this worker is in shutdown()",
                runtime_.roster().self().name);
  }
  const Ticket ticket{members->id, groups_[members->id].next++};
  running_.emplace(ticket, Running{std::move(members), std::move(interrupt)});
  return ticket;
}

void Mailbox::close(const Ticket& ticket, const std::optional<Error>& failure) {
  Boxes offered;  // Destroyed after the lock is released, as that may complete the collective's future.
  Lock lock(mutex_);
  running_.erase(ticket);
  if (!failure) return;
  auto& failures = groups_[ticket.group].failures;
  failures.emplace(ticket.number, *failure);
  if (failures.size() > kFailuresKept) failures.erase(failures.begin());
  const auto last = boxes_.lower_bound({{ticket.group, ticket.number + 1}});
  for (auto box = boxes_.lower_bound({ticket}); box != last;) {
    const auto current = box++;
    if (current->second.is_offered) offered.insert(boxes_.extract(current));
  }
  refuse_takers(boxes_.lower_bound({ticket}), last, lock);
}

void Mailbox::offer(const Ticket& ticket, std::uint64_t slot, int taker, Parcel parcel) {
  Lock lock(mutex_);
  const auto [box, is_first] = boxes_.try_emplace({ticket, slot, taker});
  const Promise<Parcel> promise = box->second.parcel;
  box->second.is_offered = true;
  if (!is_first) boxes_.erase(box);
  lock.unlock();
  promise.set_value(std::move(parcel));
}

Future<Parcel> Mailbox::take(const Ticket& ticket, std::uint64_t slot, int taker) {
  Lock lock(mutex_);
  const auto box = boxes_.try_emplace({ticket, slot, taker}).first;
  Future<Parcel> parcel = box->second.parcel.future();
  if (box->second.is_offered) {
    boxes_.erase(box);
  } else {
    refuse_takers(box, std::next(box), lock);
  }
  return parcel;
}

std::optional<Error> Mailbox::find_refusal(const Ticket& ticket) {
  if (running_.contains(ticket)) return std::nullopt;
  const History& history = groups_[ticket.group];
  const auto went = [this](ErrorCode code, std::string_view where) {
    const WorkerInfo& self = runtime_.roster().self();
    return Error(code,
                 concat("worker ", runtime_.roster().describe(self.rank), " called ", where, " instead"),
                 self.name);
  };
  if (ticket.number < history.next) {
    // One that is too old to be remembered most likely failed as the next did.
    const auto failure = history.failures.lower_bound(ticket.number);
    if (failure == history.failures.end()) return went(ErrorCode::invalid_argument, "barrier()");
    // A worker that is leaving without shutdown() says nothing, and so comes to count as lost.
    if (failure->second.code() == ErrorCode::not_initialized) return std::nullopt;
    return failure->second;
  }
  if (in_shutdown_) return went(ErrorCode::unavailable, "shutdown()");
  if (barrier_ && ticket.group == world_->id && ticket.number < number_after_barrier(history.next)) {
    return went(ErrorCode::invalid_argument, "barrier()");
  }
  return std::nullopt;
}

void Mailbox::refuse_takers(Boxes::iterator first, Boxes::iterator last, Lock& lock) {
  std::vector<std::pair<Promise<Parcel>, Error>> refused;
  while (first != last) {
    const std::optional<Error> refusal =
        first->second.is_offered ? std::nullopt : find_refusal(first->first.ticket);
    if (refusal) refused.emplace_back(first->second.parcel, *refusal);
    first = refusal ? boxes_.erase(first) : std::next(first);
  }
  lock.unlock();
  for (const auto& [promise, error] : refused) promise.set_value(parcel_for(error));
}

void Mailbox::during_barrier(const std::function<void()>& barrier, std::function<bool()> has_opened) {
  world();
  const auto entered = std::make_shared<const std::function<bool()>>(std::move(has_opened));
  Lock lock(mutex_);
  barrier_ = entered;
  refuse_takers(boxes_.begin(), boxes_.end(), lock);
  try {
    barrier();
  } catch (...) {
    lock.lock();
    barrier_ = nullptr;
    throw;
  }
  lock.lock();
  pass(entered);
}

void Mailbox::pass(const Barrier& barrier) {
  if (barrier_ != barrier) return;
  barrier_ = nullptr;
  std::uint64_t& next = groups_[world_->id].next;
  next = number_after_barrier(next);
}

void Mailbox::note_loss(int rank, const Error& error) {
  std::vector<Interrupt> interrupts;
  Lock lock(mutex_);
  for (const auto& [ticket, running] : running_) {
    if (running.members->position_of(rank) >= 0) interrupts.push_back(running.interrupt);
  }
  lock.unlock();
  for (const Interrupt& interrupt : interrupts) interrupt(error);
}

void Mailbox::enter_shutdown() {
  Lock lock(mutex_);
  in_shutdown_ = true;
  refuse_takers(boxes_.begin(), boxes_.end(), lock);
}

void Mailbox::clear() {
  Boxes dropped;
  const Lock lock(mutex_);
  dropped.swap(boxes_);
}

}  // namespace rollcall::detail
