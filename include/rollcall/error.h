#pragma once

#include <rollcall/detail/sanitizers.h>

#include <iosfwd>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace rollcall {

/// Why an operation failed. The positions cross the wire, so new codes go last.
enum class ErrorCode {
  invalid_argument,    ///< A setting or an argument is wrong. Nothing was done.
  not_initialized,     ///< The worker has not joined a job, or has left it.
  unknown_worker,      ///< No worker has that name or rank.
  unknown_function,    ///< The function is neither registered nor served there.
  signature_mismatch,  ///< The two sides disagree on the function's types.
  remote_exception,    ///< The handler threw.
  timeout,             ///< The time ran out. A call may or may not have run.
  cancelled,           ///< The operation was cancelled. A call may or may not have run.
  worker_lost,      ///< A worker that was needed is dead or silent, or has left. That process never returns.
  join_conflict,    ///< Two processes disagree about the job, or one does not belong to it.
  too_large,        ///< A size limit was passed. Only that operation failed.
  overloaded,       ///< There was no room for the call, and it did not run.
  unauthenticated,  ///< The two sides do not share a token.
  unavailable,      ///< A store, a connection or a system resource failed.
};

/// The code's name as it is spelled above.
std::string_view to_string(ErrorCode code);
std::ostream& operator<<(std::ostream& out, ErrorCode code);

/// The only exception that the library throws, std::bad_alloc aside.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, std::string worker = {}, std::string function = {},
        const Error* cause = nullptr);

#if ROLLCALL_DETAIL_TSAN
  // Copies of a runtime_error share its text, under a count that ThreadSanitizer cannot see. These do not.
  Error(const Error& other)
      : Error(other.code_, other.what(), other.worker_, other.function_, other.cause()) {}
  Error& operator=(const Error& other) {
    std::runtime_error::operator=(std::runtime_error(other.what()));
    code_ = other.code_;
    worker_ = other.worker_;
    function_ = other.function_;
    cause_ = other.cause_ ? std::make_shared<const Error>(*other.cause_) : nullptr;
    return *this;
  }
#endif

  ErrorCode code() const noexcept { return code_; }

  /// The name of the worker at fault, or an empty string.
  const std::string& worker() const noexcept { return worker_; }

  /// The name of the function whose call failed, or an empty string.
  const std::string& function() const noexcept { return function_; }

  /// For a remote_exception: the Error that escaped the handler, such as the failure of a call that it made.
  /// Null if the handler threw anything else. Causes go up to 8 deep, and live as long as this object.
  const Error* cause() const noexcept { return cause_.get(); }

 private:
  ErrorCode code_;
  std::string worker_;
  std::string function_;
  std::shared_ptr<const Error> cause_;
};

}  // namespace rollcall
