#pragma once

#include <rollcall/detail/state.h>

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

#include "rpc/threads/activity.h"
#include "rpc/threads/poller.h"
#include "rpc/threads/timers.h"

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
  /// `agent` is what the free functions mean on these threads. The owner must call stop().
  Pool(PoolLimits limits, AgentCore* agent);

  /// The pool that this thread belongs to, or null.
  static Pool* current();

  /// Where a continuation goes that has no other pool. The default agent sets it.
  static void set_fallback(std::weak_ptr<Pool> pool);

  /// Runs a task on `preferred`, else on this thread's pool, else on the fallback, else on a new thread.
  static void post_anywhere(const std::shared_ptr<Pool>& preferred, std::shared_ptr<Task> task);

  /// Moves the tasks into the queue. False, leaving them alone, once the pool has stopped.
  bool post(std::span<std::shared_ptr<Task>> tasks);
  bool post(std::shared_ptr<Task>& task) { return post(std::span(&task, 1)); }

  /// From a task that is about to run for long: hands the polling and the queue to another thread.
  void expect_long_task();

  /// Whether a task may start a call that it might then wait for.
  bool has_room_to_block() const { return blocked_ < limits_.blocked; }

  /// While it lives, a pool thread does not count as running. It does nothing on any other thread.
  class Blocked {
   public:
    Blocked();
    Blocked(const Blocked&) = delete;
    ~Blocked();

   private:
    Pool* pool_;
  };

  /// Call about once a second: logs when tasks have been waiting for long because every thread is taken.
  void warn_if_stuck();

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

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Threads = std::list<std::thread>;

  void work(Threads::iterator self);
  void take_turn_polling(Lock& lock);
  void run_next_task(Lock& lock);
  bool park(Lock& lock);
  void relieve_stall();

  // These need the lock.
  bool can_run() const { return !queue_.empty() && running_ < limits_.running && !frozen_; }
  bool is_quiet() const { return queue_.empty() && running_ == 0 && blocked_ == 0; }
  void find_thread();
  void add_thread();

  const PoolLimits limits_;
  AgentCore* const agent_;
  sigset_t signal_mask_{};  // The creator's, since handlers may start processes that inherit it.
  Timers timers_;
  Poller poller_{timers_};
  Activity activity_;

  std::mutex mutex_;  // Guards everything below. Only the timers' lock is taken under it.
  std::deque<std::shared_ptr<Task>> queue_;
  Threads threads_;
  std::thread retired_;  // The last thread to end, which the next one joins.
  std::condition_variable wanted_;
  std::condition_variable changed_;  // Signalled for stop(), wait_for_tasks() and freeze().
  int running_ = 0;
  std::atomic<int> blocked_{0};
  int parked_ = 0;
  bool summoned_ = false;  // A thread has been woken or started, and has not arrived yet.
  bool polling_ = false;
  bool poll_overdue_ = false;
  bool awaited_ = false;
  bool stopping_ = false;
  bool frozen_ = false;
  bool out_of_threads_ = false;

  Alarm stall_alarm_{timers_, [this] { relieve_stall(); }};  // Put off for as long as polling goes on.
  std::uint64_t started_ = 0;
  std::uint64_t started_when_stuck_ = 0;
  unsigned seconds_stuck_ = 0;
};

}  // namespace rollcall::detail
