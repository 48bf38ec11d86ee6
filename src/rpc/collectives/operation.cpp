#include "rpc/collectives/operation.h"

#include <rollcall/coroutine.h>
#include <rollcall/interrupt.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "rpc/calls/internal_calls.h"
#include "rpc/exec/trace.h"

namespace rollcall::detail {

Operation::Operation(std::shared_ptr<Mailbox> mailbox, std::shared_ptr<const GroupMembers> members,
                     CollectiveRequest&& request)
    : FutureState(true),
      pool_(mailbox->worker().pool()),
      members_(std::move(members)),
      borrows_array_(request.array && request.array_owner.use_count() == 0),
      mailbox_(std::move(mailbox)),
      request_(std::move(request)) {}

void Operation::start(bool caller_waits) {
  if (members_->position < 0) {
    throw Error(ErrorCode::invalid_argument,
                concat(request_.description,
                       " was called on a group that this worker is not in: ", format_ranks(members_->ranks)));
  }
  const Activity::Unit unit(
      pool_->activity());  // Before open() checks for shutdown(), which then waits for it.
  const std::shared_ptr<Operation> self = shared_from_this();
  id_ = mailbox_->open(members_, [self](const Error& cause) { self->interrupt(cause); });
  caller_waits_ = caller_waits;
  claim();
  trace(TraceEvent::Edge::begin);
  array_in_use_ = std::shared_ptr<const void>(this, [self](const void*) {
    self->request_.array_owner.reset();
    self->trace(self->outcome_ ? TraceEvent::Edge::failure : TraceEvent::Edge::end);
    self->publish(self->outcome_);
  });
  if (caller_waits && try_to_finish_on_this_thread()) return;
  if (!post_to(*pool_, [self] { self->run(); }))
    end(Error(ErrorCode::not_initialized, "this worker has left the job"));
}

void Operation::trace(TraceEvent::Edge edge) const {
  if (Trace* const trace = pool_->trace()) [[unlikely]] {
    trace->record(
        {.id = reinterpret_cast<std::uintptr_t>(this), .kind = TraceEvent::Kind::collective, .edge = edge},
        request_.description);
  }
}

void Operation::finish() {
  try {
    wait();
  } catch (const Error&) {  // Only an InterruptCheck ends this wait early.
    observe();
    cancel();
    const InterruptCheck none(nullptr);
    if (borrows_array_) wait();
    throw;
  }
  throw_failure();
}

std::shared_ptr<Pool> Operation::describe(Awaited& awaited) {
  const MutexLock lock(wait_mutex_);
  awaited.kind = "collective";
  awaited.text = concat("in ", request_.description, " for ",
                        awaited_rank_ < 0 ? "a free handler thread" : concat("rank ", awaited_rank_));
  awaited.peer = awaited_rank_;
  return pool_;
}

void Operation::cancel() {
  if (fail_if_inherited()) return;
  interrupt(
      Error(ErrorCode::cancelled, concat("rank ", members_->ranks[members_->position], " cancelled it")));
}

Error Operation::current_failure() {
  try {
    throw;
  } catch (const Error& error) {
    const MutexLock lock(wait_mutex_);
    return interruption_.value_or(error);
  } catch (const std::bad_alloc&) {
    return {ErrorCode::too_large, concat("rank ", rank_at(members_->position), " ran out of memory")};
  }
}

Operation::Exchange& Operation::opening() {
  if (opening_) return *opening_;
  if (request_.fault) throw Error(*request_.fault);
  if (const std::optional<Error> lost = members_->find_loss(*mailbox_->worker().view())) throw Error(*lost);
  return opening_.emplace(Exchange{kOpeningSlot, make_first_message()});
}

bool Operation::try_to_finish_on_this_thread() {
  std::optional<Error> failure;
  try {
    Exchange& exchange = opening();
    const Pool::Blocked blocked;
    advance_without_calls(exchange);
    const auto has_more_to_do = [](const Contribution& share) {
      return share.size > kLargestInTree || !share.references.empty();
    };
    if (!exchange.is_complete || (request_.reduction && !reduces_in_tree()) ||
        std::ranges::any_of(exchange.message.shares, has_more_to_do)) {
      return false;
    }
    unpack(exchange.message);
  } catch (...) {
    failure = current_failure();
  }
  end(std::move(failure));
  return true;
}

Future<void> Operation::run() {
  co_await InternalCoroutine{};
  const std::shared_ptr<Operation> self = shared_from_this();
  std::optional<Error> failure;
  try {
    Exchange& exchange = opening();
    if (!exchange.is_complete) {
      const Future<void> met = exchange_over_tree(exchange);
      co_await met;
    }
    const CollectiveMessage outcome = std::move(exchange.message);
    if (Blocks blocks = unpack(outcome); !blocks.empty()) {
      const Future<void> round = run_ring(std::move(blocks));
      co_await round;
    }

    // A member whose value contains references keeps them alive until every member has received them.
    bool any_references = false;
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (outcome.shares[i].references.empty()) continue;
      any_references = true;
      values_[i].references() = std::make_shared<PayloadReferences>();
      const Future<void> held =
          mailbox_->references().receive(values_[i].references(), outcome.shares[i].references);
      co_await held;
    }
    if (any_references) {
      Exchange closing{kClosingSlot};
      const Future<void> all_hold = exchange_over_tree(closing);
      co_await all_hold;
    }
  } catch (...) {
    failure = current_failure();
  }
  end(std::move(failure));
}

void Operation::end(std::optional<Error> failure) {
  std::exchange(mailbox_, nullptr)->close(id_, failure);
  if (failure) {
    outcome_ = std::make_exception_ptr(Error(
        failure->code(), concat(request_.description, " failed: ", failure->what()), failure->worker()));
    // A member that knows of a loss may never begin this collective, and so never answer.
    for (const Future<CollectiveMessage>& call : watched_takes_) call.cancel();
    for (const Future<CollectiveMessage>& call : ring_takes_) call.cancel();
  }
  watched_takes_.clear();
  ring_takes_.clear();
  {
    const MutexLock lock(wait_mutex_);
    awaited_ = {};
  }
  request_.value.references().reset();
  array_in_use_.reset();
}

bool Operation::reduces_in_tree() const {
  return request_.reduction && request_.array->size() <= kLargestInTree;
}

// Takes what came through the tree, and returns what is left for the ring, if anything is.
Operation::Blocks Operation::unpack(const CollectiveMessage& outcome) {
  const std::size_t size = members_->size();
  Blocks blocks;
  if (reduces_in_tree()) {
    check_message(outcome.numbers.size() == request_.reduction->partial_size(request_.array->size()));
    request_.reduction->from_partial(outcome.numbers.data(), *request_.array);
  } else if (request_.reduction) {
    const std::size_t element = request_.reduction->type.size;
    const auto start = [&](std::size_t block) {
      return request_.array->size() / element * block / size * element;
    };
    for (std::size_t i = 0; i < size; ++i)
      blocks.push_back(request_.array->subspan(start(i), start(i + 1) - start(i)));
  } else {
    if (!request_.array) values_.resize(outcome.shares.size());
    for (std::size_t i = 0; i < outcome.shares.size(); ++i) {
      const Contribution& contribution = outcome.shares[i];
      const bool is_own = contribution.position == members_->position;
      if (!request_.array && is_own) {
        values_[i] = std::move(request_.value);
        request_.value.references() = std::move(values_[i].references());
      } else if (!request_.array) {
        values_[i].extend(contribution.size);
      }
      const std::span<std::byte> place = request_.array ? *request_.array : values_[i].bytes();
      const bool has_come = contribution.size <= kLargestInTree;
      check_message(place.size() == contribution.size &&
                    contribution.bytes.size() == (has_come ? contribution.size : 0) &&
                    contribution.position >= 0 && contribution.position < members_->size());
      if (!has_come) {
        blocks.resize(size);
        blocks[contribution.position] = place;
      } else if (!is_own) {  // Other threads may be reading the root's array.
        copy_bytes(contribution.bytes, place);
      }
    }
  }
  return size == 1 ? Blocks() : blocks;
}

Error Operation::error_in(const CollectiveFailure& failure) {
  const bool is_known = failure.code <= static_cast<int>(ErrorCode::unavailable);
  return {is_known ? static_cast<ErrorCode>(failure.code) : ErrorCode::unavailable, failure.reason,
          failure.worker};
}

void Operation::check_message(bool is_as_expected) {
  if (!is_as_expected) throw Error(ErrorCode::unavailable, "a member sent data that does not fit");
}

// Copies in short steps, since for longer ones glibc takes an instruction that is several times slower on
// AMD's processors at some alignments.
void Operation::copy_bytes(std::span<const std::byte> from, std::span<std::byte> to) {
  constexpr std::size_t kStep = 2048;
  for (std::size_t done = 0; done < from.size(); done += kStep)
    std::memmove(&to[done], &from[done], std::min(kStep, from.size() - done));
}

int Operation::rank_at(std::int64_t position) const {
  return members_->ranks[(position + members_->size()) % members_->size()];
}

void Operation::offer(int taker, std::uint64_t slot, CollectiveMessage message) {
  mailbox_->offer(id_, slot, taker, std::move(message));
}

Future<CollectiveMessage> Operation::take(int rank, std::uint64_t slot) {
  return take_from(mailbox_->worker().links().to(rank, members_->incarnation_of(rank)), id_, slot);
}

// A take whose failure ends the collective at once, even while another member is being awaited.
Future<CollectiveMessage> Operation::take_watched(int rank, std::uint64_t slot) {
  const Future<CollectiveMessage> call = watched_takes_.emplace_back(take(rank, slot));
  const auto watched = std::make_shared<ValueState<CollectiveMessage>>(pool_);
  const std::shared_ptr<Link> link = mailbox_->worker().links().to(rank).shared_from_this();
  call.state().when_done(make_task([call, watched, link, slot, self = shared_from_this()] {
    try {
      // A member that has sent its message ahead may have left by now.
      if (std::optional<CollectiveMessage> early =
              call.state().error() ? Mailbox::find_early(*link, self->id_, slot) : std::nullopt) {
        watched->set(std::move(*early));
        return;
      }
      CollectiveMessage message = call.get();
      if (message.failure) throw error_in(*message.failure);
      watched->set(std::move(message));
    } catch (const Error& error) {
      self->interrupt(error);
      watched->cancel();
    }
  }));
  return Future<CollectiveMessage>(watched);
}

const Future<CollectiveMessage>& Operation::awaiting(int rank, const Future<CollectiveMessage>& message) {
  const MutexLock lock(wait_mutex_);
  if (interruption_) throw Error(*interruption_);
  awaited_ = message;
  awaited_rank_ = rank;
  return message;
}

void Operation::interrupt(const Error& cause) {
  MutexLock lock(wait_mutex_);
  if (interruption_) return;
  interruption_ = cause;
  const Future<CollectiveMessage> awaited = awaited_;
  lock.unlock();
  if (awaited.valid()) awaited.cancel();
}

}  // namespace rollcall::detail
