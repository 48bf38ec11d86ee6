#include "rpc/collectives/operation.h"

#include <rollcall/coroutine.h>
#include <rollcall/interrupt.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "rpc/calls/internal_calls.h"
#include "rpc/exec/trace.h"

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

std::span<std::byte> piece_of(std::span<std::byte> block, std::size_t piece, std::size_t piece_bytes) {
  const std::size_t start = std::min(piece * piece_bytes, block.size());
  return block.subspan(start, std::min(piece_bytes, block.size() - start));
}

}  // namespace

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

// Goes on from wherever the exchange has come to.
Future<void> Operation::exchange_over_tree(Exchange& exchange) {
  co_await InternalCoroutine{};
  std::vector<std::pair<int, Future<CollectiveMessage>>> children;
  const std::pair<int, int> below = child_positions();
  for (int i = below.first + exchange.children_heard; i < below.second; ++i)
    children.emplace_back(rank_at(i), take_watched(rank_at(i), exchange.slot));
  const int parent = parent_rank();
  const Future<CollectiveMessage> from_parent =
      parent < 0 ? Future<CollectiveMessage>() : take_watched(parent, exchange.slot + 1);

  for (const auto& child : children) {
    CollectiveMessage arrived = co_await awaiting(child.first, child.second);
    hear_child(exchange, child.first, std::move(arrived));
  }
  if (parent >= 0) {
    tell_parent(exchange);
    CollectiveMessage arrived = co_await awaiting(parent, from_parent);
    hear_parent(exchange, std::move(arrived));
  }
  tell_children(exchange);
}

// The same with only the messages that are sent ahead. It stops at the first that does not come at once.
void Operation::advance_without_calls(Exchange& exchange) {
  const auto await_from = [this](int rank, std::uint64_t slot) {
    return Mailbox::await_early(mailbox_->worker().links().to(rank), id_, slot);
  };
  const auto [first_child, last_child] = child_positions();
  for (int i = first_child; i < last_child; ++i) {
    std::optional<CollectiveMessage> arrived = await_from(rank_at(i), exchange.slot);
    if (!arrived) return;
    hear_child(exchange, rank_at(i), std::move(*arrived));
  }
  if (parent_rank() >= 0) {
    tell_parent(exchange);
    std::optional<CollectiveMessage> arrived = await_from(parent_rank(), exchange.slot + 1);
    if (!arrived) return;
    hear_parent(exchange, std::move(*arrived));
  }
  tell_children(exchange);
}

void Operation::hear_child(Exchange& exchange, int rank, CollectiveMessage message) {
  mailbox_->forget_sent({id_.group, message.ended_below}, rank);
  merge(exchange.message, rank_at(members_->position), std::move(message), rank);
  ++exchange.children_heard;
}

void Operation::tell_parent(Exchange& exchange) {
  if (std::exchange(exchange.has_told_parent, true)) return;
  // A collective that can be cancelled keeps its message, so that a cancel fails the others too.
  const bool may_be_withdrawn = !caller_waits_;
  if (!is_pair())
    return mailbox_->offer_early(id_, exchange.slot, parent_rank(), std::move(exchange.message),
                                 may_be_withdrawn);
  CollectiveMessage copy = exchange.message;
  // Position 0 goes on to add to its numbers.
  if (members_->position == 0 && !copy.numbers.empty())
    copy.numbers = Buffer<std::byte>::copy_of(copy.numbers);
  mailbox_->offer_early(id_, exchange.slot + 1, parent_rank(), std::move(copy), may_be_withdrawn);
}

void Operation::hear_parent(Exchange& exchange, CollectiveMessage message) {
  mailbox_->forget_sent({id_.group, message.ended_below}, parent_rank());
  if (!is_pair() || members_->position == 1) std::swap(exchange.message, message);
  if (is_pair()) merge(exchange.message, rank_at(0), std::move(message), rank_at(1));
}

void Operation::tell_children(Exchange& exchange) {
  CollectiveMessage& message = exchange.message;
  if (members_->position == 0 || is_pair()) {
    if (!message.numbers.empty()) request_.reduction->finish(message.numbers, members_->size());
    std::ranges::sort(message.shares, {}, &Contribution::position);
  }
  const auto [first_child, last_child] = child_positions();
  for (int i = first_child; i < last_child; ++i)
    mailbox_->offer_early(id_, exchange.slot + 1, rank_at(i), message);
  exchange.is_complete = true;
}

int Operation::parent_rank() const {
  const int position = members_->position;
  if (is_pair()) return rank_at(1 - position);
  return position == 0 ? -1 : rank_at(tree_parent(position));
}

std::pair<int, int> Operation::child_positions() const {
  return is_pair() ? std::pair(0, 0) : tree_children(members_->position, members_->size());
}

bool Operation::reduces_in_tree() const {
  return request_.reduction && request_.array->size() <= kLargestInTree;
}

CollectiveMessage Operation::make_first_message() const {
  CollectiveMessage message{.description = request_.description};
  if (reduces_in_tree()) message.numbers = request_.reduction->to_partial(*request_.array);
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

void Operation::merge(CollectiveMessage& into, int into_rank, CollectiveMessage&& from, int rank) const {
  if (from.description != into.description) {
    const std::shared_ptr<const View> view = mailbox_->worker().view();
    const Roster& roster = *view->roster;
    throw Error(ErrorCode::invalid_argument,
                concat("the workers disagree: ", roster.describe(into_rank), " called ", into.description,
                       ", but ", roster.describe(rank), " called ", from.description),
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

  // A piece of 16-bit floats doubles in size on its way.
  const std::size_t piece_bytes =
      adding_hops > 0 && request_.reduction->widens() ? kPieceBytes / 2 : kPieceBytes;
  std::size_t pieces = 0;
  for (const auto block : blocks) pieces = std::max(pieces, (block.size() + piece_bytes - 1) / piece_bytes);
  std::vector<Step> steps;
  for (std::size_t first = 0; first < pieces; first += kParallelPieces) {
    for (std::int64_t hop = 0; hop < hops; ++hop) {
      for (std::size_t piece = first; piece < first + kParallelPieces; ++piece) {
        const std::uint64_t slot = kFirstPieceSlot + piece * hops + hop;
        const std::span<std::byte> own = piece_of(blocks[position], piece, piece_bytes);
        if (hop == 0 && !own.empty()) offer(next, slot, {.numbers = borrow(own)});
        const std::span<std::byte> bytes =
            piece_of(blocks[(position + 2 * size - 1 - hop) % size], piece, piece_bytes);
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
    Buffer<std::byte> passed_on = borrow(step.bytes);
    if (step.hop < adding_hops) {
      passed_on = add_piece(step.bytes, message.numbers, step.hop);
    } else {
      check_message(message.numbers.size() == step.bytes.size());
      copy_bytes(message.numbers, step.bytes);
    }
    if (step.hop + 1 < hops) offer(next, step.slot + 1, {.numbers = std::move(passed_on)});
  }
  offer(previous, kRingDoneSlot, {});
  co_await awaiting(next, next_is_done);
}

// Combines a piece of this member's array with what the previous member has sent, and returns what to pass
// on. The first hop brings plain elements and the others a partial result. The last leaves the total in the
// array.
Buffer<std::byte> Operation::add_piece(std::span<std::byte> own, const Buffer<std::byte>& received,
                                       std::int64_t hop) {
  const Reduction& reduction = *request_.reduction;
  check_message(received.size() == (hop == 0 ? own.size() : reduction.partial_size(own.size())));
  Buffer<std::byte> partial = reduction.widens() ? reduction.to_partial(own) : borrow(own);
  reduction.combine(partial,
                    (hop == 0 && reduction.widens() ? reduction.to_partial(received) : received).data());
  if (hop < members_->size() - 2) return partial;
  reduction.finish(partial, members_->size());
  if (reduction.widens()) reduction.from_partial(partial.data(), own);
  return borrow(own);
}

Buffer<std::byte> Operation::borrow(std::span<std::byte> piece) const {
  return Buffer<std::byte>::adopt(piece, array_in_use_);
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
