#pragma once

#include <chrono>

#include "base/clock.h"

namespace rollcall::detail {

// The tuned durations of the stores. What a user can set is in the options of rollcall/store.h.

/// How long a server gets, once a wait's time is up, to say which keys are missing or to deliver after all.
inline constexpr std::chrono::seconds kStoreGracePeriod{1};

/// Even when connect_timeout has run out, a server that is there gets this long for each step of connecting.
inline constexpr std::chrono::milliseconds kShortestDialStep{500};

/// How long one of a host's addresses is tried before the next gets its turn.
inline constexpr std::chrono::seconds kLongestStoreConnect{5};

}  // namespace rollcall::detail
