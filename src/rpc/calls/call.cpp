#include "rpc/calls/call.h"

#include <new>

#include "base/text.h"

namespace rollcall::detail {

std::string too_large_reason(std::string_view what, std::uint64_t size, std::uint64_t limit) {
  return concat(what, " would take ", size, " bytes, over the limit of ", limit,
                "; send less at a time, or raise ROLLCALL_MAX_CALL_BYTES on both workers");
}

std::optional<std::string> reserve_payload(Payload& payload, std::string_view what, std::uint64_t size,
                                           std::uint64_t limit) {
  if (size > limit) return too_large_reason(what, size, limit);
  try {
    payload.extend(size);
    return std::nullopt;
  } catch (const std::bad_alloc&) {
    return concat(what, " would take ", size, " bytes, and the receiver has not that much memory");
  }
}

}  // namespace rollcall::detail
