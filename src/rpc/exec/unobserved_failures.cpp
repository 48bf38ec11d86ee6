#include "rpc/exec/unobserved_failures.h"

#include <rollcall/detail/future_state.h>
#include <rollcall/error.h>

#include "base/log.h"

namespace rollcall::detail {

void UnobservedFailures::add(const std::exception_ptr& failure) {
  std::string function;
  std::string text = "something that is not a std::exception was thrown";
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    // The application has asked for every other cancellation.
    if (error.code() == ErrorCode::cancelled && error.what() != kBrokenPromise) return;
    function = error.function();
    text = error.what();
  } catch (const std::exception& error) {
    text = error.what();
  } catch (...) {
    // The text says so already.
  }
  const MutexLock lock(mutex_);
  ++total_;
  const auto [tally, is_first] = by_function_.try_emplace(function, Tally{Clock::now()});
  if (is_first) {
    log_without_blocking(LogLevel::warn,
                         concat("a future was dropped with a failure that nobody had seen: ", text));
  } else {
    ++tally->second.unlogged;
    tally->second.latest = std::move(text);
  }
}

void UnobservedFailures::log_counts(Duration interval) {
  const MutexLock lock(mutex_);
  const TimePoint now = Clock::now();
  for (auto& [function, tally] : by_function_) {
    if (tally.unlogged == 0 || now - tally.last_line < interval) continue;
    log_without_blocking(LogLevel::warn, concat(std::exchange(tally.unlogged, 0), " more failures",
                                                function.empty() ? "" : " of " + quote(function),
                                                " were dropped unseen; the latest: ", tally.latest));
    tally.last_line = now;
  }
}

std::uint64_t UnobservedFailures::total() const {
  const MutexLock lock(mutex_);
  return total_;
}

}  // namespace rollcall::detail
