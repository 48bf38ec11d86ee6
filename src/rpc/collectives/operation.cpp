#include "rpc/collectives/operation.h"

#include <rollcall/coroutine.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "rpc/calls/internal_calls.h"

namespace rollcall::detail {
namespace {

// All members must agree on these.
constexpr std::size_t kLargestInTree = std::size_t{64} << 10;
constexpr std::size_t kPieceBytes = std::size_t{240} << 10;  // Stays in cache, and fits a lane's ring whole.
constexpr std::uint64_t kOpeningSlot = 0, kClosingSlot = 2, kRingDoneSlot = 4, kFirstPieceSlot = 8;

// How many pieces travel side by side, so that one hop's delay is hidden behind another's work.
constexpr std::size_t kParallelPieces = 2;
constexpr std::size_t kPrefetchedPieces = 3;

Error error_in(const CollectiveFailure& failure) {
  const bool is_known = failure.code <= static_cast<int>(ErrorCode::unavailable);
  return {is_known ? static_cast<ErrorCode>(failure.code) : ErrorCode::unavailable, failure.reason,
          failure.worker};
}

void check_message(bool is_as_expected) {
  if (!is_as_expected) throw Error(ErrorCode::unavailable, "a member sent data that does not fit");
}

// Copies in short steps, since for longer ones glibc takes an instruction that is several times slower on
// AMD's processors at some alignments.
void copy_bytes(std::span<const std::byte> from, std::span<std::byte> to) {
  constexpr std::size_t kStep = 2048;
  for (std::size_t done = 0; done < from.size(); done += kStep)
    std::memmove(&to[done], &from[done], std::min(kStep, from.size() - done));
}

std::span<std::byte> piece_of(std::span<std::byte> block, std::size_t piece) {
  const std::size_t start = std::min(piece * kPieceBytes, block.size());
  return block.subspan(start, std::min(kPieceBytes, block.size() - start));
}

}  // namespace

Operation::Operation(std::shared_ptr<Mailbox> mailbox, std::shared_ptr<const GroupMembers> members,
                     CollectiveRequest&& request)
    : FutureState(true),
      pool_(mailbox->worker().pool()),
      members_(std::move(members)),
      mailbox_(std::move(mailbox)),
      request_(std::move(request)) {}

void Operation::start() {
  if (members_->position < 0) {
    throw Error(ErrorCode::invalid_argument,
                concat(request_.description,
                       " was called on a group that this worker is not in: ", format_ranks(members_->ranks)));
  }
  const Activity::Unit unit(
      pool_->activity());  // Before open() checks for shutdown(), which then waits for it.
  const std::shared_ptr<Operation> self = shared_from_this();
  id_ = mailbox_->open(members_, [self](const Error& cause) { self->interrupt(cause); });
  claim();
  array_in_use_ = std::shared_ptr<const void>(this, [self](const void*) { self->publish(self->outcome_); });
  if (!post_to(*pool_, [self] { self->run(); }))
    end(Error(ErrorCode::not_initialized, "this worker has left the job"));
}

void Operation::finish() {
  wait();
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

Future<void> Operation::run() {
  co_await InternalCoroutine{};
  const std::shared_ptr<Operation> self = shared_from_this();
  std::optional<Error> failure;
  try {
    if (request_.fault) throw Error(*request_.fault);
    if (const std::optional<Error> lost = members_->find_loss(*mailbox_->worker().view())) throw Error(*lost);

    const Future<CollectiveMessage> met = exchange_over_tree(kOpeningSlot, make_first_message());
    const CollectiveMessage outcome = co_await met;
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
      const Future<CollectiveMessage> all_hold = exchange_over_tree(kClosingSlot, CollectiveMessage());
      co_await all_hold;
    }
  } catch (const Error& error) {
    const MutexLock lock(wait_mutex_);
    failure = interruption_.value_or(error);
  } catch (const std::bad_alloc&) {
    failure = Error(ErrorCode::too_large, concat("rank ", rank_at(members_->position), " ran out of memory"));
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

Future<CollectiveMessage> Operation::exchange_over_tree(std::uint64_t slot, CollectiveMessage message) {
  co_await InternalCoroutine{};
  const int position = members_->position;
  std::vector<std::pair<int, Future<CollectiveMessage>>> children;
  const std::pair<int, int> below = tree_children(position, members_->size());
  for (int i = below.first; i < below.second; ++i)
    children.emplace_back(rank_at(i), take_watched(rank_at(i), slot));
  const int parent = rank_at(tree_parent(position));
  const Future<CollectiveMessage> from_parent =
      position == 0 ? Future<CollectiveMessage>() : take_watched(parent, slot + 1);

  for (const auto& child : children) {
    CollectiveMessage arrived = co_await awaiting(child.first, child.second);
    merge(message, std::move(arrived), child.first);
  }
  if (position != 0) {
    offer(parent, slot, std::move(message));
    message = co_await awaiting(parent, from_parent);
  } else {
    if (!message.numbers.empty()) request_.reduction->finish(message.numbers, members_->size());
    std::ranges::sort(message.shares, {}, &Contribution::position);
  }
  for (const auto& child : children) offer(child.first, slot + 1, message);
  co_return message;
}

bool Operation::reduces_in_tree() const {
  return request_.reduction && request_.array->size() <= kLargestInTree;
}

CollectiveMessage Operation::make_first_message() const {
  CollectiveMessage message{.description = request_.description};
  if (reduces_in_tree()) message.numbers = Buffer<std::byte>::copy_of(*request_.array);
  if (request_.contributes) {
    const std::span<const std::byte> bytes = request_.array ? *request_.array : request_.value.bytes();
    Contribution& contribution =
        message.shares.emplace_back(Contribution{members_->position, bytes.size(), {}, {}});
    if (bytes.size() <= kLargestInTree) contribution.bytes = Buffer<std::byte>::copy_of(bytes);
    if (request_.value.references())
      contribution.references = mailbox_->references().addresses_in(*request_.value.references());
  }
  return message;
}

void Operation::merge(CollectiveMessage& into, CollectiveMessage&& from, int rank) const {
  if (from.description != into.description) {
    const std::shared_ptr<const View> view = mailbox_->worker().view();
    const Roster& roster = *view->roster;
    throw Error(ErrorCode::invalid_argument,
                concat("the workers disagree: ", roster.describe(roster.self().rank), " called ",
                       into.description, ", but ", roster.describe(rank), " called ", from.description),
                roster[rank].name);
  }
  check_message(from.numbers.size() == into.numbers.size());
  if (!into.numbers.empty()) request_.reduction->combine(into.numbers, from.numbers.data());
  std::ranges::move(from.shares, std::back_inserter(into.shares));
}

// Takes what came through the tree, and returns what is left for the ring, if anything is.
Operation::Blocks Operation::unpack(const CollectiveMessage& outcome) {
  const std::size_t size = members_->size();
  Blocks blocks;
  if (reduces_in_tree()) {
    check_message(outcome.numbers.size() == request_.array->size());
    copy_bytes(outcome.numbers, *request_.array);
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

// Each block starts from its member and is passed on to the next position, hop after hop. In a reduction it
// goes round twice: every member adds to it, and then every member copies the total.
Future<void> Operation::run_ring(Blocks blocks) {
  co_await InternalCoroutine{};
  struct Step {
    std::uint64_t slot;
    std::int64_t hop;
    std::span<std::byte> bytes;
  };
  const std::int64_t size = members_->size();
  const std::int64_t position = members_->position;
  const std::int64_t adding_hops = request_.reduction ? size - 1 : 0;
  const std::int64_t hops = adding_hops + size - 1;
  const int previous = rank_at(position - 1);
  const int next = rank_at(position + 1);
  const auto lend = [&](std::uint64_t slot, std::span<std::byte> bytes) {
    offer(next, slot, {.numbers = Buffer<std::byte>::adopt(bytes, array_in_use_)});
  };

  std::size_t pieces = 0;
  for (const auto block : blocks) pieces = std::max(pieces, (block.size() + kPieceBytes - 1) / kPieceBytes);
  std::vector<Step> steps;
  for (std::size_t first = 0; first < pieces; first += kParallelPieces) {
    for (std::int64_t hop = 0; hop < hops; ++hop) {
      for (std::size_t piece = first; piece < first + kParallelPieces; ++piece) {
        const std::uint64_t slot = kFirstPieceSlot + piece * hops + hop;
        const std::span<std::byte> own = piece_of(blocks[position], piece);
        if (hop == 0 && !own.empty()) lend(slot, own);
        const std::span<std::byte> bytes = piece_of(blocks[(position + 2 * size - 1 - hop) % size], piece);
        if (!bytes.empty()) steps.push_back({slot, hop, bytes});
      }
    }
  }

  // This is how a failure of the next member shows, once it has stopped taking.
  const Future<CollectiveMessage> next_is_done = take_watched(next, kRingDoneSlot);
  std::size_t asked = 0;
  for (const Step& step : steps) {
    for (; asked < steps.size() && ring_takes_.size() < kPrefetchedPieces; ++asked) {
      ring_takes_.push_back(take(previous, steps[asked].slot));
    }
    pool_->poller().flush_delayed();
    const CollectiveMessage message = co_await awaiting(previous, ring_takes_.front());
    ring_takes_.erase(ring_takes_.begin());
    if (message.failure) throw error_in(*message.failure);
    check_message(message.numbers.size() == step.bytes.size());
    if (step.hop < adding_hops) {
      request_.reduction->combine(step.bytes, message.numbers.data());
      if (step.hop == adding_hops - 1) request_.reduction->finish(step.bytes, members_->size());
    } else {
      copy_bytes(message.numbers, step.bytes);
    }
    if (step.hop + 1 < hops) lend(step.slot + 1, step.bytes);
  }
  offer(previous, kRingDoneSlot, {});
  co_await awaiting(next, next_is_done);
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
  call.state().when_done(make_task([call, watched, self = shared_from_this()] {
    try {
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
