#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/system.h"
#include "rpc/exec/spin.h"
#include "rpc/exec/timers.h"

namespace rollcall::detail {

/// A connection that is read by polling: by a thread that waits for something on it, or else by the pool.
/// Any thread may call the virtual members, and none of them throws.
class Source : public std::enable_shared_from_this<Source> {
 public:
  virtual ~Source() = default;

  /// Reads and writes a bounded amount without blocking. True if anything moved.
  virtual bool poll() = 0;

  /// The poll() events to sleep for on descriptor(), or 0 if there is something to do first.
  virtual short prepare_to_sleep() = 0;
  virtual int descriptor() const = 0;

  /// Writes the output that was waiting for more to join it. See Poller::delay_flush().
  virtual void flush_delayed() = 0;

  /// Whether some thread must be polling it at all times: output is waiting, or a reply is awaited.
  virtual bool is_urgent() const = 0;

 protected:
  /// Whether a call of flush_delayed() is still to come.
  bool has_delayed_flush() const { return delayed_; }

 private:
  friend class Poller;

  std::atomic<bool> with_pool_{false};  // Whether the pool is the one to poll it.
  std::atomic<bool> kicked_{false};     // Listed in Poller::kicked_.
  std::atomic<bool> delayed_{false};
  std::atomic<int> borrowers_{0};
  std::atomic<TimePoint> last_borrowed_{};
  bool borrowed_ = false;  // Listed in Poller::borrowed_, under Poller::mutex_.
  bool hot_ = false;       // Listed in Poller::hot_, by the thread in run().
};

/// Decides who polls each source, and does the pool's polling.
///
/// A thread that waits for a reply borrows the source from the pool and polls it itself, so that the reply
/// wakes no other thread. The source goes back to the pool at once if it is urgent when the thread has
/// finished, and otherwise when nobody has borrowed it for kReclaimInterval.
///
/// Of the pool's sources, those that have moved data lately are *hot*, and are polled in a busy loop. The
/// rest wait in epoll.
class Poller {
 public:
  explicit Poller(Timers& timers, SpinPolicy spin = {});

  const SpinPolicy& spin() const { return spin_; }

  /// The poller shares ownership until remove().
  void add(const std::shared_ptr<Source>& source);
  void remove(Source& source);

  /// Polls the pool's sources, and sleeps while all are quiet, until interrupt(). One thread at a time.
  /// Returns the time of its last poll, which saves the caller reading the clock.
  TimePoint run();
  void interrupt();
  void clear_interrupt() { interrupted_.store(false, std::memory_order_relaxed); }

  /// Lets go of the sources that run() last polled, which keep their pool alive. For after the last run().
  void forget_hot() { hot_.clear(); }

  /// Makes sure that somebody is polling a source whose state has just become urgent.
  void request_polling(Source& source);

  /// Notes that a source has output which waits for more, to share one write. With `timed`, an alarm flushes
  /// it within kLongestFlushDelay. A pool thread needs no alarm, as it flushes before anything that takes
  /// long.
  void delay_flush(Source& source, bool timed);
  bool has_delayed_output() const { return any_delayed_.load(std::memory_order_relaxed); }
  void flush_delayed() {
    if (has_delayed_output()) flush_delayed_now();
  }

  /// The same, if that output would otherwise have waited more than kLongestFlushDelay at that time.
  void flush_due_by(TimePoint time) {
    if (time - delayed_since_.load(std::memory_order_relaxed) > kLongestFlushDelay) flush_delayed();
  }

  /// Takes a source from the pool for as long as this thread polls it.
  class Borrowed {
   public:
    Borrowed(Poller& poller, Source& source, TimePoint now);
    Borrowed(const Borrowed&) = delete;
    ~Borrowed();

    /// Call after sleeping on the source, which may have used up a wake-up that the pool was counting on.
    void renew() const { poller_.take_from_pool(source_); }

   private:
    Poller& poller_;
    Source& source_;
  };

 private:
  struct Hot {
    std::shared_ptr<Source> source;
    TimePoint last_moved;
  };

  void take_from_pool(Source& source);
  void give_to_pool(Source& source);
  void reclaim_borrowed();
  void flush_delayed_now();
  void wake();

  // For the thread in run().
  void make_hot(std::shared_ptr<Source> source, TimePoint now);
  void take_kicks(TimePoint now);
  void collect_events(int timeout);
  void cool_down(TimePoint quiet_since);

  const SpinPolicy spin_;
  const Fd epoll_;
  const Doorbell doorbell_;

  std::atomic<bool> interrupted_{false};
  std::atomic<bool> asleep_{false};
  std::atomic<bool> any_kicked_{false};
  std::atomic<bool> any_delayed_{false};
  std::atomic<TimePoint> delayed_since_{};
  std::atomic<std::size_t> source_count_{0};

  Mutex mutex_;  // Only the timers' lock is taken under it.
  std::unordered_map<const Source*, std::shared_ptr<Source>> sources_ ROLLCALL_GUARDED_BY(mutex_);

  // Given to the pool, and to be made hot by run().
  std::vector<const Source*> kicked_ ROLLCALL_GUARDED_BY(mutex_);

  std::vector<std::weak_ptr<Source>> delayed_ ROLLCALL_GUARDED_BY(mutex_);
  std::vector<std::weak_ptr<Source>> borrowed_ ROLLCALL_GUARDED_BY(mutex_);
  Alarm flush_alarm_;  // Both alarms are set and cleared under the lock.
  Alarm reclaim_alarm_;

  // Only the thread in run() uses these.
  std::vector<Hot> hot_;
  TimePoint last_collected_{};
};

}  // namespace rollcall::detail
