#pragma once

#include <rollcall/stats.h>

#include <algorithm>
#include <list>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"

// The one way in which the library blocks a user's thread on somebody else, so that no such wait is silent.
namespace rollcall::detail {

/// When a wait that begins now must call is_interrupted(). kNever on a thread without an InterruptCheck.
TimePoint next_interrupt_check();

/// Asks this thread's InterruptCheck, if it has one. No lock may be held.
bool is_interrupted();

[[noreturn]] void throw_interrupted();

/// Does both, and releases the lock while it asks.
template <class Lock>
void throw_if_interrupted(Lock& lock) ROLLCALL_NO_LOCK_ANALYSIS {
  if (next_interrupt_check() == kNever) return;
  lock.unlock();
  const bool must_stop = is_interrupted();
  lock.lock();
  if (must_stop) throw_interrupted();
}

/// What a thread waits for.
struct Awaited {
  std::string kind{};           ///< As in Stats::Wait.
  std::string text{};           ///< It follows "has waited 10 s": "for 'ps' (rank 0) to answer 'push'".
  int peer = -1;                ///< The rank of the one worker that is awaited, if there is one.
  bool blocks_handler = false;  ///< Whether a call to this worker may be held up by the wait.
};

/// The waits of one worker's threads. Safe for any thread; no other lock is taken under its own.
class WaitList {
 public:
  /// `who` names the worker in log lines. Throws invalid_argument for a bad ROLLCALL_WAIT_WARNING.
  explicit WaitList(std::string who = "this process");

  /// For a worker that learns its name or rank only as it joins.
  void rename(std::string who);

  /// How long a wait lasts before its first log line; `forever` if it gets none.
  Duration first_warning() const { return first_warning_; }

  /// Oldest first, with equal waits counted together.
  std::vector<Stats::Wait> stats() const;

  bool has_handler_blocked_since(TimePoint time) const;

  /// While it lives, this thread's waits that name no list go to this one. Joining needs that, because it
  /// waits in the store and the rendezvous, which know nothing of workers.
  class Default {
   public:
    explicit Default(WaitList& list);
    Default(const Default&) = delete;
    ~Default();

   private:
    WaitList* const previous_;
  };

 private:
  friend class BlockingWait;

  struct Entry {
    Awaited awaited;
    TimePoint since;
  };

  const Duration first_warning_;
  mutable Mutex mutex_;
  std::string who_ ROLLCALL_GUARDED_BY(mutex_);
  std::list<Entry> entries_ ROLLCALL_GUARDED_BY(mutex_);
};

/// One thread's wait, which is listed for as long as this object lives. The thread sleeps until next_line()
/// at the latest, and then calls log_if_due(). Lines come after 10 s, 30 s, 90 s and so on; of the threads
/// that wait for one peer, only the first writes them.
class BlockingWait {
 public:
  explicit BlockingWait(Awaited awaited, WaitList* list = nullptr, TimePoint since = Clock::now());
  BlockingWait(const BlockingWait&) = delete;
  ~BlockingWait();

  /// Changes what the wait is for, and keeps the time at which it began.
  void update(Awaited awaited);

  TimePoint next_line() const { return next_line_; }
  bool is_due() const { return Clock::now() >= next_line_; }

  /// Logs the wait if next_line() has come. It does not block.
  void log_if_due();

  /// The same with a fresh text, which `describe` is asked for only when it is due. With "", there is no
  /// line.
  template <class Describe>
  void log_if_due(Describe describe) {
    if (is_due()) log_as(describe());
  }

  /// Logs the wait now, with this text, whether or not a line is due.
  void log_as(std::string text);

  /// Waits on a condition variable, and logs meanwhile. False if the deadline came before `is_ready`.
  template <class Condition, class Lock, class Predicate>
  bool until(Condition& changed, Lock& lock, Predicate is_ready, TimePoint deadline = kNever) {
    while (!changed.wait_until(lock, waitable(std::min(deadline, next_line_)), is_ready)) {
      if (Clock::now() >= deadline) return false;
      log_if_due();
    }
    return true;
  }

  /// The same for a wait that an InterruptCheck may end.
  template <class Condition, class Lock, class Predicate>
  bool interruptibly_until(Condition& changed, Lock& lock, Predicate is_ready,
                           TimePoint deadline = kNever) ROLLCALL_NO_LOCK_ANALYSIS {
    while (!until(changed, lock, is_ready, std::min(deadline, next_interrupt_check()))) {
      throw_if_interrupted(lock);
      if (Clock::now() >= deadline) return is_ready();
    }
    return true;
  }

 private:
  WaitList& list_;
  std::list<WaitList::Entry>::iterator entry_;
  TimePoint next_line_ = kNever;
};

}  // namespace rollcall::detail
