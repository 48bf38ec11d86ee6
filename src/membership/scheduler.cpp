#include "membership/scheduler.h"

#include <algorithm>

namespace rollcall::detail {

Scheduler::Sleep::Sleep(Scheduler& scheduler, Condition condition, TimePoint deadline)
    : scheduler_(scheduler),
      condition_(std::move(condition)),
      deadline_(deadline),
      serves_request_(scheduler.serves_request_) {}

Scheduler::Sleep::~Sleep() { std::erase(scheduler_.sleeps_, this); }

void Scheduler::Sleep::await_suspend(std::coroutine_handle<> procedure) {
  procedure_ = procedure;
  scheduler_.sleeps_.push_back(this);
}

TimePoint Scheduler::after(Duration timeout) const { return deadline_after(timeout, now_); }

Duration Scheduler::time_until(TimePoint deadline) const { return timeout_until(deadline, now_); }

Procedure<std::optional<Event>> Scheduler::await_answer(std::uint64_t id, Condition stop) {
  const std::optional<Event>& awaited = answers_[id];
  co_await until([&] { return awaited || stop(); });
  if (!awaited) emit(effect::CancelWait{id});
  co_return std::move(answers_.extract(id).mapped());
}

void Scheduler::take_answer(std::uint64_t id, const Event& answer) {
  if (const auto awaited = answers_.find(id); awaited != answers_.end()) awaited->second = answer;
}

void Scheduler::spawn(Procedure<> procedure, bool serves_request) {
  const bool outer = std::exchange(serves_request_, serves_request);
  procedures_.emplace_back(std::move(procedure)).start();
  serves_request_ = outer;
}

bool Scheduler::resume_one() {
  const auto over = std::ranges::find_if(sleeps_, &Sleep::await_ready);
  if (over == sleeps_.end()) {
    procedures_.remove_if([](const Procedure<>& procedure) { return procedure.is_done(); });
    return false;
  }
  const Sleep& sleep = **over;
  sleeps_.erase(over);
  serves_request_ = sleep.serves_request_;
  std::coroutine_handle(sleep.procedure_).resume();
  return true;
}

TimePoint Scheduler::next_deadline() const {
  TimePoint next = kNever;
  for (const Sleep* const sleep : sleeps_) next = std::min(next, sleep->deadline_);
  return next;
}

void Reminder::report(std::string text) {
  due_ = scheduler_.now() + 2 * (scheduler_.now() - start_);
  if (!text.empty()) scheduler_.emit(effect::ReportWait{std::move(text)});
}

}  // namespace rollcall::detail
