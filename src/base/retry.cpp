#include "base/retry.h"

#include <rollcall/error.h>

#include <condition_variable>
#include <mutex>

namespace rollcall::detail {

Retry::Retry(std::string awaited, TimePoint deadline, std::stop_token stop, std::string kind)
    : awaited_(std::move(awaited)),
      deadline_(deadline),
      stop_(std::move(stop)),
      wait_({std::move(kind), describe("")}) {}

void Retry::check(std::string_view reason) {
  if (stop_.stop_requested()) throw Error(ErrorCode::cancelled, concat("stopped waiting for ", awaited_));
  if (const TimePoint now = Clock::now(); now >= deadline_) {
    throw Error(ErrorCode::timeout,
                concat("gave up after waiting ", Duration(now - start_), ' ', describe(reason)));
  }
  log_if_due(reason);
}

void Retry::pause(std::string_view reason) {
  back_off(reason);
  check(reason);
}

// What is a little late is found soon after it comes, and what is very late is asked four times a second.
void Retry::back_off(std::string_view reason) {
  constexpr std::chrono::milliseconds kShortestPause{1};
  constexpr std::chrono::milliseconds kLongestPause{250};
  const TimePoint now = Clock::now();
  const auto pause = std::clamp<Clock::duration>((now - start_) / 4, kShortestPause, kLongestPause);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop_, std::min(now + pause, deadline_),
                                           [] { return false; });
  if (!stop_.stop_requested() && Clock::now() < deadline_) log_if_due(reason);
}

void Retry::log_if_due(std::string_view reason) {
  wait_.log_if_due([&] { return describe(reason); });
}

std::string Retry::describe(std::string_view reason) const {
  return concat("for ", awaited_, reason.empty() ? "" : ": ", reason);
}

}  // namespace rollcall::detail
