#pragma once

#include <chrono>

namespace rollcall::detail {

/// While a worker drains, how often it checks whether a handler or continuation still consumes each stream.
inline constexpr std::chrono::milliseconds kStreamDrainCheckInterval{20};

}  // namespace rollcall::detail
