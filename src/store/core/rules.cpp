#include "store/core/rules.h"

#include <charconv>

#include "base/text.h"

namespace rollcall::detail {
namespace {

std::string format_keys(const Keys& keys) {
  constexpr std::size_t kMostShown = 16;
  std::string text = keys.size() == 1 ? "the store key " : "the store keys ";
  for (std::size_t i = 0; i < keys.size() && i < kMostShown; ++i) {
    text += concat(i == 0 ? "" : ", ", quote(keys[i]));
  }
  if (keys.size() > kMostShown) text += concat(" and ", keys.size() - kMostShown, " more");
  return text;
}

}  // namespace

void check_key_count(std::size_t count) {
  if (count <= kMostKeysInRequest) return;
  throw Error(ErrorCode::too_large,
              concat("a store request with ", count, " keys is over the limit of ", kMostKeysInRequest));
}

void check_key_size(std::size_t size, const StoreLimits& limits) {
  if (size <= limits.key_bytes) return;
  throw Error(ErrorCode::too_large, concat("a store key of ", size, " bytes is over the limit of ",
                                           limits.key_bytes, "; see ROLLCALL_STORE_KEY_LIMIT"));
}

void check_value_size(std::size_t size, const StoreLimits& limits) {
  if (size <= limits.value_bytes) return;
  throw Error(ErrorCode::too_large, concat("a store value of ", size, " bytes is over the limit of ",
                                           limits.value_bytes, "; see ROLLCALL_STORE_VALUE_LIMIT"));
}

std::int64_t checked_sum(std::string_view key, const std::string* value, std::int64_t delta) {
  if (value == nullptr) return delta;
  const auto refusal = [&](std::string_view problem) {
    return Error(ErrorCode::invalid_argument, concat("cannot add ", delta, " to the store key ", quote(key),
                                                     ": its value ", quote(*value), problem));
  };
  std::int64_t number = 0;
  const char* const end = value->data() + value->size();
  const auto parsed = std::from_chars(value->data(), end, number);
  if (parsed.ec != std::errc() || parsed.ptr != end) throw refusal(" is not a 64-bit integer");
  if (__builtin_add_overflow(number, delta, &number)) throw refusal(" would overflow 64 bits");
  return number;
}

Error wait_timed_out(Duration timeout, const Keys& missing, std::string_view remark) {
  return {ErrorCode::timeout, concat("timed out after ", timeout, " waiting for ", format_keys(missing),
                                     remark.empty() ? "" : "; ", remark)};
}

Error wait_cancelled(const Keys& keys) {
  return {ErrorCode::cancelled, concat("the wait for ", format_keys(keys), " was cancelled")};
}

Error store_lost(std::string_view endpoint, std::string_view reason) {
  return {ErrorCode::unavailable, concat("lost the store at ", endpoint, ": ", reason)};
}

Error store_stopped(std::string_view endpoint) {
  return {ErrorCode::cancelled, concat("the use of the store at ", endpoint, " was cancelled")};
}

SilentStoreError store_silent(std::string_view endpoint, Duration silence) {
  return SilentStoreError(store_lost(endpoint, concat("it has been silent for ", silence)));
}

void StoreFailure::raise() const {
  if (is_silence_) throw SilentStoreError(error_);
  throw Error(error_);
}

}  // namespace rollcall::detail
