#pragma once

#include <rollcall/stats.h>

#include <functional>
#include <memory>

#include "base/clock.h"
#include "base/mutex.h"

namespace rollcall::detail {

class Dispatcher;
class Links;
struct View;

/// Tracks a worker's WorkerState, and gathers its stats() from the parts that keep them. It takes only locks
/// that are held briefly, so it answers however stuck the application is. Safe for any thread.
class Reporter {
 public:
  using CurrentView = std::function<std::shared_ptr<const View>()>;

  /// The dispatcher must outlive it, as must the links. `view` is not called before set_links().
  Reporter(WorkerInfo self, Dispatcher& dispatcher, CurrentView view);

  void set_self(const WorkerInfo& self);
  void set_links(Links& links);
  void enter(WorkerState state);

  /// Shows a running worker as in a barrier while it lives.
  class InBarrier {
   public:
    explicit InBarrier(Reporter& reporter) : reporter_(reporter) {
      reporter_.change(WorkerState::running, WorkerState::in_barrier);
    }
    InBarrier(const InBarrier&) = delete;
    ~InBarrier() { reporter_.change(WorkerState::in_barrier, WorkerState::running); }

   private:
    Reporter& reporter_;
  };

  Stats stats() const;

 private:
  void change(WorkerState from, WorkerState to);

  Dispatcher& dispatcher_;
  const CurrentView view_;

  mutable Mutex mutex_;
  WorkerInfo self_ ROLLCALL_GUARDED_BY(mutex_);
  Links* links_ ROLLCALL_GUARDED_BY(mutex_) = nullptr;
  WorkerState state_ ROLLCALL_GUARDED_BY(mutex_) = WorkerState::joining;
  TimePoint since_ ROLLCALL_GUARDED_BY(mutex_) = Clock::now();
};

}  // namespace rollcall::detail
