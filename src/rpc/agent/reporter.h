#pragma once

#include <rollcall/stats.h>

#include <functional>
#include <memory>
#include <mutex>

#include "base/clock.h"

namespace rollcall::detail {

class Dispatcher;
class Links;
struct View;

/// Knows how far a worker has come, and gathers its figures from the parts that keep them. It takes only
/// locks that are held briefly, so it answers however stuck the application is. Safe for any thread.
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

  mutable std::mutex mutex_;  // Guards the rest.
  WorkerInfo self_;
  Links* links_ = nullptr;
  WorkerState state_ = WorkerState::joining;
  TimePoint since_ = Clock::now();
};

}  // namespace rollcall::detail
