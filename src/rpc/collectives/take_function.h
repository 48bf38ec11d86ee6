#pragma once

namespace rollcall::detail {

/// The function that every wait in a collective is a call to, which is how `rollcall status` knows one.
inline constexpr const char* kTakeFunction = "rollcall.collective.take";

}  // namespace rollcall::detail
