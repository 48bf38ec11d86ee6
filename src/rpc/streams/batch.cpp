#include "rpc/streams/batch.h"

#include <rollcall/buffer.h>
#include <rollcall/codec.h>

#include <algorithm>
#include <array>

namespace rollcall::detail {
namespace {

using Trailer = std::array<std::uint64_t, 3>;
static_assert(sizeof(Trailer) == Batch::kTrailerSize);

Payload copy_part(const Payload& whole, std::size_t from, std::size_t to) {
  Payload part;
  whole.copy_to(part.extend(to - from), from, to - from);
  part.references() = whole.references();
  return part;
}

}  // namespace

Payload Batch::to_result() && {
  const Trailer trailer{start, count, is_last ? 1U : 0U};
  Writer(bytes, false).write_bytes(trailer.data(), sizeof trailer);
  return std::move(bytes);
}

Batch Batch::from_result(Payload&& result) {
  Trailer trailer{};
  Reader in(result);
  in.skip(result.size() - std::min(result.size(), sizeof trailer));
  std::memcpy(trailer.data(), in.read_bytes(sizeof trailer).data(), sizeof trailer);
  if (trailer[0] > result.size()) in.fail("a stream's items start outside their batch");
  return {std::move(result), trailer[0], trailer[1], trailer[2] != 0};
}

Batch Batch::split_off_last() {
  const std::uint64_t split = std::exchange(start_of_last_item, 0);
  const std::uint64_t lead = split % kBlockAlignment;  // Kept, so that the item's padding stays right.
  Batch last{copy_part(bytes, split - lead, bytes.size()), lead, 1, std::exchange(is_last, false)};
  bytes = copy_part(bytes, 0, split);
  --count;
  return last;
}

}  // namespace rollcall::detail
