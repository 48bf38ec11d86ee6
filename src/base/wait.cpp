#include "base/wait.h"

#include <rollcall/error.h>
#include <rollcall/interrupt.h>

#include <utility>

#include "base/fork.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/timings.h"

namespace rollcall {
namespace detail {
namespace {

thread_local WaitList* default_wait_list = nullptr;
thread_local bool (*interrupt_check)() = nullptr;

Duration read_first_warning() {
  const auto setting = read_variable("ROLLCALL_WAIT_WARNING");
  return setting ? setting->as_duration() : Duration(kDefaultWaitWarning);
}

WaitList& choose_wait_list(WaitList* given) {
  if (given != nullptr) return *given;
  return default_wait_list != nullptr ? *default_wait_list : per_process<WaitList>();
}

}  // namespace

TimePoint next_interrupt_check() {
  return interrupt_check != nullptr ? Clock::now() + kInterruptCheckInterval : kNever;
}

bool is_interrupted() {
  const auto check = interrupt_check;
  const InterruptCheck none(nullptr);  // The function may wait too.
  return check != nullptr && check();
}

void throw_interrupted() { throw Error(ErrorCode::cancelled, "the wait was interrupted"); }

WaitList::WaitList(std::string who) : first_warning_(read_first_warning()), who_(std::move(who)) {}

void WaitList::rename(std::string who) {
  const MutexLock lock(mutex_);
  who_ = std::move(who);
}

std::vector<Stats::Wait> WaitList::stats() const {
  std::vector<Stats::Wait> waits;
  const MutexLock lock(mutex_);
  const TimePoint now = Clock::now();
  for (const auto& [awaited, since] : entries_) {
    auto same = std::ranges::find(waits, awaited.text, &Stats::Wait::text);
    if (same == waits.end()) same = waits.insert(same, {awaited.kind, awaited.text, awaited.peer});
    same->age = std::max<Duration>(same->age, now - since);
    ++same->threads;
  }
  return waits;
}

bool WaitList::has_handler_blocked_since(TimePoint time) const {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(
      entries_, [time](const Entry& entry) { return entry.awaited.blocks_handler && entry.since <= time; });
}

WaitList::Default::Default(WaitList& list) : previous_(std::exchange(default_wait_list, &list)) {}

WaitList::Default::~Default() { default_wait_list = previous_; }

BlockingWait::BlockingWait(Awaited awaited, WaitList* list, TimePoint since) : list_(choose_wait_list(list)) {
  if (const TimePoint due = deadline_after(list_.first_warning_); due != kNever) {
    next_line_ = due - (Clock::now() - since);
  }
  const MutexLock lock(list_.mutex_);
  entry_ = list_.entries_.insert(list_.entries_.end(), {std::move(awaited), since});
}

BlockingWait::~BlockingWait() {
  const MutexLock lock(list_.mutex_);
  list_.entries_.erase(entry_);
}

void BlockingWait::update(Awaited awaited) {
  const MutexLock lock(list_.mutex_);
  entry_->awaited = std::move(awaited);
}

void BlockingWait::log_if_due() {
  if (is_due()) log_as(entry_->awaited.text);
}

void BlockingWait::log_as(std::string text) {
  const TimePoint now = Clock::now();
  const Clock::duration waited = now - entry_->since;
  next_line_ = now + 2 * waited;
  if (text.empty()) return;
  MutexLock lock(list_.mutex_);
  entry_->awaited.text = text;
  const int peer = entry_->awaited.peer;
  const auto is_for_peer = [peer](const WaitList::Entry& entry) {
    return peer >= 0 && entry.awaited.peer == peer;
  };
  if (std::any_of(list_.entries_.begin(), entry_, is_for_peer)) return;
  const auto others = std::count_if(std::next(entry_), list_.entries_.end(), is_for_peer);
  const std::string who = list_.who_;
  lock.unlock();
  if (others > 0) text += concat("; ", others, " more of its threads wait for that worker");
  log_without_blocking(LogLevel::warn, concat(who, " has waited ", Duration(waited), ' ', text));
}

}  // namespace detail

InterruptCheck::InterruptCheck(bool (*is_interrupted)())
    : previous_(std::exchange(detail::interrupt_check, is_interrupted)) {}

InterruptCheck::~InterruptCheck() { detail::interrupt_check = previous_; }

}  // namespace rollcall
