// The first part of a collective: messages up and down a tree, which compare the calls and carry small data.
#include <rollcall/coroutine.h>

#include <algorithm>

#include "base/text.h"
#include "rpc/calls/internal_calls.h"
#include "rpc/collectives/operation.h"

namespace rollcall::detail {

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
  if (!is_pair()) {
    exchange.message = std::move(message);
    return;
  }
  // Both members of a pair merge position 1's message into position 0's, so that their results are equal bit
  // for bit.
  if (members_->position == 1) std::swap(exchange.message, message);
  merge(exchange.message, rank_at(0), std::move(message), rank_at(1));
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

}  // namespace rollcall::detail
