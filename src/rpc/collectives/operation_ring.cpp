// The second part of a collective: large data goes round a ring of the members, in pieces.
#include <rollcall/coroutine.h>

#include <algorithm>

#include "rpc/calls/internal_calls.h"
#include "rpc/collectives/operation.h"

namespace rollcall::detail {
namespace {

// All members must agree on this size. It stays in cache, and fits a lane's ring whole.
constexpr std::size_t kPieceBytes = std::size_t{240} << 10;

// How many pieces travel side by side, so that one hop's delay is hidden behind another's work.
constexpr std::size_t kParallelPieces = 2;
constexpr std::size_t kPrefetchedPieces = 3;

std::span<std::byte> piece_of(std::span<std::byte> block, std::size_t piece, std::size_t piece_bytes) {
  const std::size_t start = std::min(piece * piece_bytes, block.size());
  return block.subspan(start, std::min(piece_bytes, block.size() - start));
}

}  // namespace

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

}  // namespace rollcall::detail
