#include "rendezvous/patience.h"

#include <rollcall/error.h>

#include <condition_variable>
#include <mutex>

namespace rollcall::detail {
namespace {

constexpr std::chrono::milliseconds kLongestPause{500};

}  // namespace

Patience::Patience(std::string awaited, TimePoint deadline, std::stop_token stop)
    : awaited_(std::move(awaited)),
      deadline_(deadline),
      stop_(std::move(stop)),
      wait_({"join", concat("for ", awaited_)}) {}

void Patience::check(std::string_view reason) {
  if (stop_.stop_requested()) throw Error(ErrorCode::cancelled, concat("stopped waiting for ", awaited_));
  const TimePoint now = Clock::now();
  if (now < next_report()) return;
  const std::string text = concat("for ", awaited_, reason.empty() ? "" : ": ", reason);
  if (now >= deadline_)
    throw Error(ErrorCode::timeout, concat("gave up after waiting ", Duration(now - start_), ' ', text));
  wait_.log_if_due([&]() -> const std::string& { return text; });
}

void Patience::pause(std::string_view reason) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop_, std::min(Clock::now() + delay_, deadline_),
                                           [] { return false; });
  delay_ = std::min<Clock::duration>(delay_ * 3 / 2, kLongestPause);
  check(reason);
}

}  // namespace rollcall::detail
