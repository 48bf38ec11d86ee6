#pragma once

#include <rollcall/function.h>

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "base/mutex.h"
#include "base/wait.h"
#include "rpc/calls/figures.h"

namespace rollcall::detail {

/// The functions that one agent can run: those it serves, and the registered ones. Safe for any thread.
class Handlers {
 public:
  struct Entry {
    const std::string name;
    const std::shared_ptr<Handler> handler;

    // Handlers uses the rest under its lock.
    std::uint64_t calls = 0;
    int running = 0;
    Clock::duration last_timing = Clock::duration::max();
    bool times_every_call = true;  // False once a result has been quick; calls are then sampled.
    bool removed = false;

    // The arguments of calls that were cancelled or timed out, and whose futures are pending.
    std::int64_t unwanted_bytes = 0;

    std::uint64_t errors = 0;
    std::uint64_t argument_bytes = 0;
    std::uint64_t result_bytes = 0;
    TimeHistogram queue_times{};
    TimeHistogram handler_times{};
  };

  /// How long a handler is expected to hold its thread.
  enum class Pace {
    quick,   ///< Earlier replies may wait for it, to share a write with its own.
    medium,  ///< They wait only up to kLongestFlushDelay, and it takes several to be worth another thread.
    slow,
  };

  /// The right to run a handler once. It keeps the entry alive until it is given to finish().
  struct Lease {
    Entry* entry = nullptr;
    Pace pace = Pace::slow;
    Clock::duration expected_time{};

    // Quick handlers are timed only now and then, because reading the clock would slow them noticeably. This
    // is how many calls this one's time stands for, or 0 if it is not timed.
    unsigned weight = 0;

    std::uint64_t unwanted_bytes = 0;
  };

  /// The times of a call that was timed.
  struct Timing {
    Clock::duration queued{};
    Clock::duration held_thread{};
    Clock::duration until_result{};
  };

  /// Throws invalid_argument if the name is in use.
  void serve(const FunctionName& name, std::shared_ptr<Handler> handler);

  /// Waits for the running calls. Throws invalid_argument from within one of them.
  void unserve(const FunctionName& name, WaitList* waits);

  /// Forgets every handler. None may be running.
  void clear();

  /// Counts a call as running. The lease has no entry if there is no such function.
  Lease start(std::uint64_t name_hash, std::uint64_t argument_bytes);

  void finish(const Lease& lease, const Timing& timing, bool failed, std::uint64_t result_bytes);

  void add_unwanted_bytes(const Lease& lease, std::int64_t bytes);

  std::vector<FunctionStats> stats();

  /// By name, without the registered ones.
  std::map<std::string, std::shared_ptr<Handler>> served();

  /// Empty if there is no such function.
  std::string name_of(std::uint64_t name_hash);

 private:
  /// Null if there is no such function.
  Entry* find(std::uint64_t name_hash) ROLLCALL_REQUIRES(mutex_);

  SpinMutex mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Entry>> entries_ ROLLCALL_GUARDED_BY(mutex_);

  // Calls come in runs of one function.
  std::pair<std::uint64_t, Entry*> last_found_ ROLLCALL_GUARDED_BY(mutex_){};

  std::condition_variable_any finished_;
};

}  // namespace rollcall::detail
