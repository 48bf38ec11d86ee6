#include <rollcall/error.h>

#include <array>
#include <ostream>
#include <utility>

namespace rollcall {

std::string_view to_string(ErrorCode code) {
  static constexpr std::array<std::string_view, 14> kNames{
      "invalid_argument", "not_initialized", "unknown_worker",  "unknown_function", "signature_mismatch",
      "remote_exception", "timeout",         "cancelled",       "worker_lost",      "join_conflict",
      "too_large",        "overloaded",      "unauthenticated", "unavailable"};
  const auto index = static_cast<std::size_t>(code);
  return index < kNames.size() ? kNames[index] : "unknown";
}

std::ostream& operator<<(std::ostream& out, ErrorCode code) { return out << to_string(code); }

Error::Error(ErrorCode code, const std::string& message, std::string worker, std::string function,
             const Error* cause)
    : std::runtime_error(message),
      code_(code),
      worker_(std::move(worker)),
      function_(std::move(function)),
      cause_(cause != nullptr ? std::make_shared<const Error>(*cause) : nullptr) {}

}  // namespace rollcall
