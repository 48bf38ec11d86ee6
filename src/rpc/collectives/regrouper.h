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
///
/// A renewal's messages are sent ahead instead, as a small collective's are, and the waiting thread reads
/// them itself. If one does not come at once, that thread asks its sender for a call.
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

  /// The caller on that session wants the message that renews this group as a call.
  void receive_ask(const std::string& name, const GroupSequence& sequence, Session& session);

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
  /// A worker that exchanges a renewal's messages with this one.
  struct Neighbour {
    std::weak_ptr<Session> session;  ///< Where its last ask came from, and so where messages are sent ahead.
    GroupSequence asked{};
    std::optional<RegroupMessage> sent_ahead;  ///< The latest.
  };
  struct Series {
    RegroupMachine machine;
    bool has_waiter = false;
    std::map<int, Repeat> repeats{};        // By rank, during this worker's wait or as the coordinator.
    std::map<int, Neighbour> neighbours{};  // By rank.
  };
  using Entry = std::pair<const std::string, Series>;
  using Lock = std::unique_lock<std::mutex>;

  /// Also brings the machine's view up to date.
  Entry& find(const std::string& name) ROLLCALL_REQUIRES(mutex_);

  /// Sends what the machine has to say, and wakes the waiter. It releases the lock for a while.
  void flush(Entry& entry, Lock& lock) ROLLCALL_REQUIRES(mutex_);
  void flush_all(bool entering_shutdown);

  /// False if the message must go as a call. It releases the lock for a while.
  bool send_ahead(Entry& entry, const RegroupSend& send, Lock& lock) ROLLCALL_REQUIRES(mutex_);

  /// Gives the machine what is sent ahead, for as long as that comes at once.
  void receive_ahead(Entry& entry, Lock& lock) ROLLCALL_REQUIRES(mutex_);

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
