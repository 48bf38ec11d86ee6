#pragma once

#include <rollcall/detail/future_state.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

#include "base/wait.h"
#include "rpc/exec/activity.h"
#include "rpc/exec/poller.h"
#include "rpc/exec/suspended_coroutines.h"
#include "rpc/exec/timers.h"
#include "rpc/exec/unobserved_failures.h"

namespace rollcall::detail {

class AgentCore;

struct PoolLimits {
  int running = 64;
  int blocked = 256;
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
  Pool(PoolLimits limits, AgentCore* agent, std::string who = {});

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

  /// Whether a task may start a call that it might then wait for.
  bool has_room_to_block() const { return in_nested_waits_ < limits_.blocked; }

  /// While it lives, a pool thread does not count as running. The destructor waits until it may run again, so
  /// no lock may be held then. It does nothing on any other thread.
  class Blocked {
   public:
    /// A wait for credit is not nested: it takes nothing of the limit on blocked threads.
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

  /// Call about once a second. If no task has started meanwhile, it allows more threads, makes waits fail, or
  /// logs.
  void check_progress();

  /// Waits until no task is queued or running. Not from the pool's own threads.
  void wait_for_tasks();

  /// Runs what is queued, then joins every thread. Not from the pool's own threads.
  void stop();

  /// For exit(): starts no more tasks, and waits a short while for those on other threads.
  void freeze();
  void thaw();

  const PoolLimits& limits() const { return limits_; }
  AgentCore* agent() const { return agent_; }
  Timers& timers() { return timers_; }
  Poller& poller() { return poller_; }
  Activity& activity() { return activity_; }
  WaitList& waits() { return waits_; }
  UnobservedFailures& unobserved_failures() { return unobserved_failures_; }
  const std::shared_ptr<SuspendedCoroutines>& coroutines() const { return coroutines_; }
  bool is_inherited() const { return process_.is_inherited(); }

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Thread {
    std::thread handle;
    bool is_running = false;     // Whether it counts in running_. Only the thread itself changes this.
    Clock::duration cpu_time{};  // When is_computing() last looked.
  };
  using Threads = std::list<Thread>;

  static Thread*& this_thread();
  void work(Threads::iterator self);
  void take_turn_polling(Lock& lock);
  void run_next_task(Thread& self, Lock& lock);
  bool park(Lock& lock);
  void relieve_stall();
  void await_slot(Lock& lock);

  // These need the lock.
  int busy() const { return running_ + resuming_ + blocked_; }
  int usual_most_busy() const { return 2 * limits_.running + limits_.blocked; }
  bool can_run() const {
    return !queue_.empty() && running_ + resuming_ < limits_.running && busy() < most_busy_ && !frozen_;
  }
  bool is_quiet() const { return queue_.empty() && busy() == 0; }
  void find_thread();
  void add_thread();
  void free_slot(Thread& thread);
  void overdraw_if_stuck();
  bool is_computing();
  void relieve_jam(Duration stuck_for);

  const ProcessTag process_;
  const PoolLimits limits_;
  AgentCore* const agent_;
  sigset_t signal_mask_{};  // The creator's, since handlers may start processes that inherit it.
  WaitList waits_;
  UnobservedFailures unobserved_failures_;
  const std::shared_ptr<SuspendedCoroutines> coroutines_ = std::make_shared<SuspendedCoroutines>();
  Timers timers_{disposer()};
  Poller poller_{timers_};
  Activity activity_;

  std::mutex mutex_;  // Guards everything below. Only the locks of the activity, the timers, the waits and
                      // the log are taken under it.
  std::deque<std::shared_ptr<Task>> queue_;
  Threads threads_;
  std::thread retired_;  // The last thread to end, which the next one joins.
  std::condition_variable wanted_;
  std::condition_variable changed_;  // Signalled for stop(), wait_for_tasks() and freeze().
  std::uint64_t units_to_end_ = 0;
  int running_ = 0;
  int blocked_ = 0;
  int resuming_ = 0;  // Their waits have ended, and they wait to count as running. They go before the queue.
  std::atomic<int> in_nested_waits_{0};
  int parked_ = 0;
  bool summoned_ = false;  // A thread has been woken or started, and has not arrived yet.
  bool polling_ = false;
  bool poll_overdue_ = false;
  bool awaited_ = false;
  bool stopping_ = false;
  bool frozen_ = false;
  bool out_of_threads_ = false;  // The last thread that was needed could not be started.
  bool warned_of_threads_ = false;

  Alarm stall_alarm_{timers_, [this] { relieve_stall(); }};  // Put off for as long as polling goes on.
  std::uint64_t started_ = 0;

  // Against a deadlock over the limit on running tasks: a running one may need a lock that a resuming one
  // holds.
  std::condition_variable slot_freed_;
  int overdraft_ = 0;  // How many may resume beyond the limit.
  TimePoint overdraft_changed_{};
  std::uint64_t slots_freed_ = 0;
  std::uint64_t slots_freed_at_last_look_ = 0;
  TimePoint last_look_at_slots_{};
  TimePoint slots_stuck_since_{};

  // Against a deadlock over the number of threads: a blocked task may wait for a queued one.
  int most_busy_ = usual_most_busy();
  std::atomic<bool> jammed_{false};
  std::uint64_t started_at_last_check_ = 0;
  TimePoint last_progress_ = Clock::now();
  Duration next_warning_after_{};
};

/// Runs a function object on a pool. False if the pool has stopped.
template <class Body>
bool post_to(Pool& pool, Body body) {
  std::shared_ptr<Task> task = make_task(std::move(body));
  return pool.post(task);
}

}  // namespace rollcall::detail
