#include "rpc/calls/call.h"

#include "base/text.h"

namespace rollcall::detail {

std::string too_large_reason(std::string_view what, std::uint64_t size, std::uint64_t limit) {
  return concat(what, " would take ", size, " bytes, over the limit of ", limit,
                "; send less at a time, or raise ROLLCALL_MAX_CALL_BYTES on both workers");
}

std::string no_memory_reason(std::string_view what, std::uint64_t size) {
  return concat(what, " would take ", size, " bytes, and the receiver has not that much memory");
}

}  // namespace rollcall::detail
