#pragma once

#include <chrono>

namespace rollcall {

/// Any std::chrono duration converts to this. As a timeout, zero or less means "never".
using Duration = std::chrono::duration<double>;

/// The timeout that never expires.
inline constexpr Duration forever{0};

}  // namespace rollcall
