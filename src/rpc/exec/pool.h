#pragma once

#include <rollcall/detail/future_state.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <span>
#include <thread>

#include "base/mutex.h"
#include "base/wait.h"
#include "rpc/exec/activity.h"
#include "rpc/exec/open_streams.h"
#include "rpc/exec/poller.h"
#include "rpc/exec/suspended_coroutines.h"
#include "rpc/exec/timers.h"
#include "rpc/exec/unobserved_failures.h"

namespace rollcall::detail {

class Trace;

class AgentCore;

struct PoolLimits {
  int running = 64;   ///< Tasks that run at once. Each of them has a *slot*.
  int blocked = 256;  ///< Tasks that have given up their slot to wait for a nested call.
  SpinPolicy spin{};
};

/// A pool's record of one of its threads.
struct PoolThread {
  Pool* pool = nullptr;
  std::thread handle;
  bool is_running = false;     ///< Whether it has a slot. Only the thread itself changes this.
  Clock::duration cpu_time{};  ///< What it had used when the pool last checked.
};

/// The threads that read lanes and run handlers and continuations.
///
/// One thread at a time polls. When that yields tasks it runs them itself and then polls again, so a quick
/// call crosses no threads. Another thread is brought in when a task blocks on a future, says that it will be
/// long, or turns out to be. Threads start on demand and end after idling.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  /// `agent` is what the free functions mean on these threads, and `who` names it in log lines. The owner
  /// must call stop().
  Pool(PoolLimits limits, AgentCore* agent, std::string who = {}, std::shared_ptr<Trace> trace = {});

  /// The pool that this thread belongs to, or null.
  static Pool* current();

  /// Where a continuation goes that has no other pool. The default agent sets it.
  static void set_fallback(std::weak_ptr<Pool> pool);

  /// `preferred`, else this thread's pool, else the fallback, else null.
  static std::shared_ptr<Pool> nearest(std::shared_ptr<Pool> preferred);

  /// Runs a task on `preferred`, else on this thread's pool, else on the fallback, else in the background.
  static void post_anywhere(const std::shared_ptr<Pool>& preferred, std::shared_ptr<Task> task);

  /// Moves the tasks into the queue. False, leaving them alone, once the pool has stopped.
  bool post(std::span<std::shared_ptr<Task>> tasks);
  bool post(std::shared_ptr<Task>& task) { return post(std::span(&task, 1)); }

  /// For threads under NeverBlock: destroys objects on this pool, ahead of what is queued.
  NeverBlock::Disposer disposer();

  /// From a task that is about to run for long: hands the polling and the queue to another thread.
  void expect_long_task();

  /// From a task that takes about this long, as those in the queue probably do: brings in another thread if
  /// together they are long, and there is a core for it.
  void expect_tasks_of(Clock::duration each, Clock::duration worth_a_thread);

  /// Whether a task may start a call that it might then wait for.
  bool has_room_to_block() const { return in_nested_waits_ < limits_.blocked; }

  /// While it lives, a pool thread does not count as running. The destructor waits until it may run again, so
  /// no lock may be held then. It does nothing on any other thread.
  class Blocked {
   public:
    /// `is_nested` is false for a wait for credit, which does not count against the limit on blocked threads.
    explicit Blocked(bool is_nested = true);
    Blocked(const Blocked&) = delete;
    ~Blocked();

   private:
    Pool* pool_;
    const bool is_nested_;
  };

  /// For a blocked thread to call now and then. Throws an Error with that code if it must give up its wait,
  /// because work cannot start for lack of threads.
  static void throw_if_starved(ErrorCode code = ErrorCode::overloaded);

  /// Call about once a second. If tasks are waiting and none has started since the last call, it allows more
  /// threads, makes blocked waits fail, or logs a warning.
  void check_progress();

  /// Waits until no task is queued or running. Not from the pool's own threads.
  void wait_for_tasks();

  /// Runs what is queued, then joins every thread. Not from the pool's own threads.
  void stop();

  /// For exit(): starts no more tasks, and waits a short while for those on other threads.
  void freeze();

  /// Undoes that, for a shutdown() that the destructor of a static calls.
  void thaw();

  const PoolLimits& limits() const { return limits_; }
  AgentCore* agent() const { return agent_; }
  Timers& timers() { return timers_; }

  /// Null unless the worker records a timeline.
  Trace* trace() const { return trace_.get(); }

  Poller& poller() { return poller_; }
  Activity& activity() { return activity_; }
  WaitList& waits() { return waits_; }
  UnobservedFailures& unobserved_failures() { return unobserved_failures_; }
  const std::shared_ptr<SuspendedCoroutines>& coroutines() const { return coroutines_; }
  OpenStreams& streams() { return streams_; }
  bool is_inherited() const { return process_.is_inherited(); }

 private:
  using Lock = std::unique_lock<std::mutex>;  // A function that takes one releases it for a while.
  using Threads = std::list<PoolThread>;

  /// Null on a thread that belongs to no pool.
  static PoolThread* this_thread();

  void work(Threads::iterator self);
  void poll_for_tasks(Lock& lock) ROLLCALL_REQUIRES(mutex_);
  void run_next_task(PoolThread& self, Lock& lock) ROLLCALL_REQUIRES(mutex_);
  bool park(Lock& lock) ROLLCALL_REQUIRES(mutex_);
  void relieve_stall();
  void await_slot(Lock& lock) ROLLCALL_REQUIRES(mutex_);

  int busy() const ROLLCALL_REQUIRES(mutex_) { return running_ + resuming_ + blocked_; }
  int usual_most_busy() const { return 2 * limits_.running + limits_.blocked; }
  bool can_run() const ROLLCALL_REQUIRES(mutex_) {
    return !queue_.empty() && running_ + resuming_ < limits_.running && busy() < most_busy_ && !frozen_;
  }
  bool is_quiet() const ROLLCALL_REQUIRES(mutex_) { return queue_.empty() && busy() == 0; }

  /// Makes sure that some thread will take up the queue and the polling.
  void find_thread() ROLLCALL_REQUIRES(mutex_);
  void add_thread() ROLLCALL_REQUIRES(mutex_);
  void free_slot(PoolThread& thread) ROLLCALL_REQUIRES(mutex_);
  void add_slots_if_stuck() ROLLCALL_REQUIRES(mutex_);
  bool is_computing() ROLLCALL_REQUIRES(mutex_);
  void relieve_starvation(Duration stuck_for) ROLLCALL_REQUIRES(mutex_);

  const ProcessTag process_;
  const PoolLimits limits_;
  const std::shared_ptr<Trace> trace_;
  AgentCore* const agent_;
  sigset_t signal_mask_{};  // The creator's, since handlers may start processes that inherit it.
  WaitList waits_;
  UnobservedFailures unobserved_failures_;
  const std::shared_ptr<SuspendedCoroutines> coroutines_ = std::make_shared<SuspendedCoroutines>();
  OpenStreams streams_;
  Timers timers_{disposer()};
  Poller poller_{timers_, limits_.spin};
  Activity activity_;

  // Only the locks of the activity, the timers, the waits and the log are taken under it.
  Mutex mutex_;
  std::deque<std::shared_ptr<Task>> queue_ ROLLCALL_GUARDED_BY(mutex_);
  Threads threads_ ROLLCALL_GUARDED_BY(mutex_);
  std::thread last_ended_ ROLLCALL_GUARDED_BY(mutex_);  // The next thread to end joins it.
  std::condition_variable thread_wanted_;
  std::condition_variable changed_;  // Signalled for stop(), wait_for_tasks() and freeze().
  std::uint64_t units_to_end_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  int running_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  int blocked_ ROLLCALL_GUARDED_BY(mutex_) = 0;

  // Done blocking, and waiting for a slot. They go before the queue.
  int resuming_ ROLLCALL_GUARDED_BY(mutex_) = 0;

  std::atomic<int> in_nested_waits_{0};
  int parked_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  bool thread_is_coming_ ROLLCALL_GUARDED_BY(mutex_) = false;  // One has been woken or started.
  bool polling_ ROLLCALL_GUARDED_BY(mutex_) = false;
  bool poll_overdue_ ROLLCALL_GUARDED_BY(mutex_) = false;
  bool awaited_ ROLLCALL_GUARDED_BY(mutex_) = false;  // Whether anybody waits on changed_.
  bool stopping_ ROLLCALL_GUARDED_BY(mutex_) = false;
  bool frozen_ ROLLCALL_GUARDED_BY(mutex_) = false;
  bool out_of_threads_ ROLLCALL_GUARDED_BY(mutex_) = false;  // The system refused the last one.
  bool warned_of_threads_ ROLLCALL_GUARDED_BY(mutex_) = false;

  Alarm stall_alarm_{timers_, [this] { relieve_stall(); }};  // Put off for as long as polling goes on.
  std::uint64_t started_ ROLLCALL_GUARDED_BY(mutex_) = 0;

  // The limit on running tasks can deadlock: all of them may be waiting for a lock that a resuming task
  // holds. The pool then adds slots.
  std::condition_variable slot_freed_;
  int extra_slots_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  TimePoint extra_slots_changed_ ROLLCALL_GUARDED_BY(mutex_){};
  std::uint64_t slots_freed_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  std::uint64_t slots_freed_at_last_check_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  TimePoint last_slot_check_ ROLLCALL_GUARDED_BY(mutex_){};
  TimePoint slots_stuck_since_ ROLLCALL_GUARDED_BY(mutex_){};

  // So can the limit on threads: the blocked tasks may be waiting for queued ones. The pool then raises that
  // limit. When it cannot, it is *starved*, and blocked tasks must give up their waits.
  int most_busy_ ROLLCALL_GUARDED_BY(mutex_) = usual_most_busy();
  std::atomic<bool> starved_{false};
  std::uint64_t started_at_last_check_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  TimePoint last_progress_ ROLLCALL_GUARDED_BY(mutex_) = Clock::now();
  Duration next_warning_after_ ROLLCALL_GUARDED_BY(mutex_){};
};

/// Runs a function object on a pool. False if the pool has stopped.
template <class Body>
bool post_to(Pool& pool, Body body) {
  std::shared_ptr<Task> task = make_task(std::move(body));
  return pool.post(task);
}

}  // namespace rollcall::detail
