#pragma once

#include <rollcall/store.h>

#include <string_view>

// The rules and the messages that every back end shares.
namespace rollcall::detail {

using Keys = Store::Keys;
using Values = Store::Values;

inline constexpr std::size_t kMostKeysInRequest = std::size_t{1} << 22;

/// How long a server gets, once a wait's time is up, to say which keys are missing or to deliver after all.
inline constexpr std::chrono::seconds kLastWord{1};

/// All three throw too_large.
void check_key_count(std::size_t count);
void check_key_size(std::size_t size, const StoreLimits& limits);
void check_value_size(std::size_t size, const StoreLimits& limits);

/// What add() makes of the key's value, which is null if the key is absent. Throws invalid_argument.
std::int64_t checked_sum(std::string_view key, const std::string* value, std::int64_t delta);

/// Whether compare_set() replaces the value, which is null if the key is absent.
inline bool is_expected(const std::string* value, std::string_view expected) {
  return value != nullptr ? *value == expected : expected.empty();
}

Error wait_timed_out(Duration timeout, const Keys& missing, std::string_view remark = {});
Error wait_cancelled(const Keys& keys);
Error store_lost(std::string_view endpoint, std::string_view reason);
Error store_stopped(std::string_view endpoint);

}  // namespace rollcall::detail
