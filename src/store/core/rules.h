#pragma once

#include <rollcall/store.h>

#include <string_view>

#include "store/core/timings.h"

// The rules and the messages that every back end shares.
namespace rollcall::detail {

using Keys = Store::Keys;
using Values = Store::Values;

inline constexpr std::size_t kMostKeysInRequest = std::size_t{1} << 22;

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

/// The loss of a store that has had its whole silence_timeout, as opposed to a connection that merely broke.
class SilentStoreError : public Error {
 public:
  explicit SilentStoreError(const Error& error) : Error(error) {}
};

SilentStoreError store_silent(std::string_view endpoint, Duration silence);

/// Whether a store call, whose failure was caught by reference, has already waited or retried for the store's
/// whole silence_timeout. False if the connection merely broke, so that a new one may work.
inline bool was_silent(const Error& error) {
  return dynamic_cast<const SilentStoreError*>(&error) != nullptr;
}

/// A failure that is kept to be thrown again. Unlike a copy of the Error, it keeps what was_silent() says.
class StoreFailure {
 public:
  explicit StoreFailure(const Error& error) : StoreFailure(error, was_silent(error)) {}
  StoreFailure(Error error, bool is_silence) : error_(std::move(error)), is_silence_(is_silence) {}

  [[noreturn]] void raise() const;

 private:
  Error error_;
  bool is_silence_;
};

}  // namespace rollcall::detail
