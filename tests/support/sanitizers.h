#pragma once

#include <rollcall/detail/sanitizers.h>

namespace rollcall::test {

/// Sanitizers make bulk slow and find nothing more in it, so under them tests use less data and longer
/// timeouts.
inline constexpr bool kSanitized = ROLLCALL_DETAIL_ASAN || ROLLCALL_DETAIL_TSAN;

}  // namespace rollcall::test
