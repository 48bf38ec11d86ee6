#pragma once

#include <functional>
#include <list>
#include <map>
#include <vector>

#include "membership/events.h"
#include "membership/procedure.h"

namespace rollcall::detail {

/// Asked after every event, so it must be quick. An empty one never holds.
using Condition = std::function<bool()>;

/// The machine's time, its effects and its procedures. A procedure can wait for only one thing, a condition,
/// and only a few wait at once. So after each event the scheduler simply asks them all.
class Scheduler {
 public:
  /// What until() returns. Awaiting it gives whether the condition holds.
  class Sleep {
   public:
    Sleep(Scheduler& scheduler, Condition condition, TimePoint deadline);
    Sleep(const Sleep&) = delete;
    ~Sleep();

    bool await_ready() const { return holds() || scheduler_.now_ >= deadline_; }
    void await_suspend(std::coroutine_handle<> procedure);
    bool await_resume() const { return holds(); }

   private:
    friend class Scheduler;

    bool holds() const { return condition_ && condition_(); }

    Scheduler& scheduler_;
    const Condition condition_;
    const TimePoint deadline_;
    const bool serves_request_;
    std::coroutine_handle<> procedure_;
  };

  TimePoint now() const { return now_; }

  /// When `timeout` expires; kNever for `forever`.
  TimePoint after(Duration timeout) const;

  /// The timeout that expires at `deadline`. It is tiny if that has passed, since zero would mean never.
  Duration time_until(TimePoint deadline) const;

  void emit(Effect effect) { effects_.push_back(std::move(effect)); }
  void log(LogLevel level, std::string text) { emit(effect::WriteLog{level, std::move(text)}); }
  std::uint64_t new_id() { return ++last_id_; }

  Sleep until(Condition condition, TimePoint deadline = kNever) {
    return {*this, std::move(condition), deadline};
  }
  Sleep sleep(Duration time) { return until({}, after(time)); }

  /// Waits for the event that answers the effect with that id. If `stop` holds first, it cancels the effect
  /// and gives nothing.
  Procedure<std::optional<Event>> await_answer(std::uint64_t id, Condition stop);

  /// Whether the procedure that is running was started for the application's request.
  bool serves_request() const { return serves_request_; }

  /// Runs a procedure, which must not throw, beside the others.
  void spawn(Procedure<> procedure, bool serves_request = false);

  // For Machine.
  void set_time(TimePoint now) { now_ = now; }
  void take_answer(std::uint64_t id, const Event& answer);

  /// Resumes one procedure whose sleep is over. False if there is none.
  bool resume_one();
  TimePoint next_deadline() const;
  std::vector<Effect> take_effects() { return std::exchange(effects_, {}); }

  /// Cancels every procedure, while the objects that they use still live.
  void cancel_all() { procedures_.clear(); }

 private:
  TimePoint now_{};
  std::vector<Effect> effects_;
  std::uint64_t last_id_ = 0;
  bool serves_request_ = false;
  std::map<std::uint64_t, std::optional<Event>> answers_;  // By id, for those that are awaited.
  std::vector<Sleep*> sleeps_;
  std::list<Procedure<>> procedures_;
};

/// Paces the log lines of one long wait: after `first`, and then whenever the wait has tripled.
class Reminder {
 public:
  Reminder(Scheduler& scheduler, Duration first) : scheduler_(scheduler), due_(scheduler.after(first)) {}

  TimePoint due() const { return due_; }
  bool is_due() const { return scheduler_.now() >= due_; }

  /// With an empty text, it skips this line.
  void report(std::string text);

 private:
  Scheduler& scheduler_;
  const TimePoint start_ = scheduler_.now();
  TimePoint due_;
};

}  // namespace rollcall::detail
