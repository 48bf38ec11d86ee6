#pragma once

#include <rollcall/detail/signature.h>

namespace rollcall::detail {

/// The call with which a consumer asks for a stream's next items. It is made ahead of need, and may stay open
/// for as long as the producer has nothing. So it counts as work, for shutdown() and in stats(), only once it
/// is awaited.
inline constexpr FunctionName kPullFunction{"rollcall.stream.pull"};

}  // namespace rollcall::detail
