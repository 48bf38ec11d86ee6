#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "base/wait.h"
#include "rpc/collectives/mailbox.h"
#include "rpc/collectives/regroup_machine.h"

namespace rollcall::detail {

/// Runs a worker's RegroupMachine for each name. Their messages are calls that are answered at once, so none
/// holds up a worker that leaves, and the waiting thread is their only timer. Safe for any thread.
class Regrouper {
 public:
  Regrouper(Mailbox& mailbox, Duration peer_timeout, Duration rejoin_timeout)
      : mailbox_(mailbox),
        worker_(mailbox.worker()),
        peer_timeout_(peer_timeout),
        rejoin_timeout_(rejoin_timeout) {}

  /// Blocks and throws as Agent::regroup() does.
  std::shared_ptr<const GroupMembers> regroup(const std::string& name, int min_size);

  void receive(const std::string& name, const ProcessId& sender, const RegroupMessage& message);

  /// Call after the worker's view has changed. It does not block.
  void note_view();

  /// From now on no worker waits for this one, and its own waits fail. It still coordinates.
  void enter_shutdown();

  /// Fails this worker's waits, as it has left the job.
  void stop();

 private:
  /// The latest repeated message to a worker.
  struct Repeat {
    Future<void> call;
    TimePoint failing_since = kNever;
  };
  struct Series {
    RegroupMachine machine;
    bool has_waiter = false;
    std::map<int, Repeat> repeats{};  // By rank, during this worker's wait or as the coordinator.
  };
  using Entry = std::pair<const std::string, Series>;
  using Lock = std::unique_lock<std::mutex>;

  /// Also brings the machine's view up to date.
  Entry& find(const std::string& name) ROLLCALL_REQUIRES(mutex_);

  /// Sends what the machine has to say, and wakes the waiter. It releases the lock for a while.
  void flush(Entry& entry, Lock& lock) ROLLCALL_REQUIRES(mutex_);
  void flush_all(bool entering_shutdown);

  /// Returns when the machine no longer waits, and throws if it never will.
  void await_outcome(Entry& entry, Lock& lock) ROLLCALL_REQUIRES(mutex_);
  void check_repeats(Entry& entry, TimePoint now) ROLLCALL_REQUIRES(mutex_);

  Mailbox& mailbox_;
  LocalWorker& worker_;
  const Duration peer_timeout_;
  const Duration rejoin_timeout_;

  Mutex mutex_;  // Only the locks of the view, the waits and the log are taken under it.
  std::condition_variable changed_;
  std::map<std::string, Series> series_ ROLLCALL_GUARDED_BY(mutex_);  // By name. None is ever removed.
  bool in_shutdown_ ROLLCALL_GUARDED_BY(mutex_) = false;
  bool has_left_ ROLLCALL_GUARDED_BY(mutex_) = false;
};

}  // namespace rollcall::detail
