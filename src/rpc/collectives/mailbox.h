#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "rpc/calls/local_worker.h"
#include "rpc/collectives/members.h"
#include "rpc/collectives/messages.h"

namespace rollcall::detail {

class IncomingCall;
class Session;

/// Where a worker leaves the messages of its collectives for the other members to take. Each long wait in a
/// collective is an open call to the worker that is awaited, so that worker can always answer that the
/// message will never come. A message is known by its collective, a *slot* number that stands for one step of
/// the algorithm, and the rank of its taker.
///
/// A message of the tree is also sent ahead, if it is small, which spares its taker the call. It stays here
/// all the same, until the taker has said that it has ended that collective. Safe for any thread.
class Mailbox {
 public:
  /// Makes a running collective fail. It is brief, and is called with no lock held.
  using Interrupt = std::function<void(const Error&)>;

  Mailbox(LocalWorker& worker, ReferenceTransfer& references) : worker_(worker), references_(references) {}

  LocalWorker& worker() const { return worker_; }
  ReferenceTransfer& references() const { return references_; }

  /// The group of the workers that started the job.
  std::shared_ptr<const GroupMembers> world();

  /// Begins the group's next collective, which is interrupted if a member is lost from now on. Throws
  /// `unavailable` once this worker is in shutdown() or has abandoned the group. While this worker is in the
  /// job's barrier, it may block to ask whether that has opened.
  CollectiveId open(std::shared_ptr<const GroupMembers> members, Interrupt interrupt);

  /// Ends a collective. After a success, what it has offered stays until it is taken. After a failure, takers
  /// get that failure instead.
  void close(const CollectiveId& collective, const std::optional<Error>& failure);

  void offer(const CollectiveId& collective, std::uint64_t slot, int taker, CollectiveMessage message);

  /// The same, and also sends it ahead if that is possible. A message that `may_be_withdrawn` is only
  /// announced.
  void offer_early(const CollectiveId& collective, std::uint64_t slot, int taker, CollectiveMessage message,
                   bool may_be_withdrawn = false);

  /// The message, if it has been sent ahead and has arrived.
  static std::optional<CollectiveMessage> find_early(Link& sender, const CollectiveId& collective,
                                                     std::uint64_t slot);

  /// Blocks for a moment, for a message that its sender may have given to offer_early().
  static std::optional<CollectiveMessage> await_early(Link& sender, const CollectiveId& collective,
                                                      std::uint64_t slot);

  /// Drops what was sent ahead to a member, of the collectives before this one.
  void forget_sent(const CollectiveId& first_kept, int taker);

  Future<CollectiveMessage> take(const CollectiveId& collective, std::uint64_t slot, IncomingCall& call);

  /// Gives up the groups that regroup has made of a name, up to this one. Their collectives that this worker
  /// has not begun fail as `unavailable`, on every member.
  void abandon(std::uint64_t name, const GroupSequence& sequence);

  /// Runs the job's barrier, which has a place among the collectives of the group of all workers.
  /// `has_opened` says whether any worker can have passed it, and may be called from any thread, even
  /// afterwards.
  void during_barrier(const std::function<void()>& barrier, std::function<bool()> has_opened);

  void note_loss(int rank, const Error& error);
  void enter_shutdown();

  /// The same for leave(). Takers then hear that this worker has left.
  void enter_leave();

  /// Whether a message has yet to be taken, in a group that has lost nobody.
  bool has_offers();

  /// Drops everything, once no reply can be sent any more.
  void clear();

 private:
  struct SlotAddress {
    CollectiveId collective;
    std::uint64_t slot = 0;
    int taker = 0;

    auto operator<=>(const SlotAddress&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
  };
  struct Slot {
    Promise<CollectiveMessage> message;
    bool is_offered = false;  // Otherwise its taker came first, with this call.
    bool was_sent = false;
    std::weak_ptr<const IncomingCall> call;
  };
  struct Running {
    std::shared_ptr<const GroupMembers> members;
    Interrupt interrupt;
  };
  struct History {
    std::shared_ptr<const GroupMembers> members;
    std::uint64_t next = 0;
    std::map<std::uint64_t, Error> failures;  // The latest few, by number.
  };
  using Slots = std::map<SlotAddress, Slot>;
  using Lock = std::unique_lock<std::mutex>;
  using Barrier = std::shared_ptr<const std::function<bool()>>;

  void put(const SlotAddress& address, CollectiveMessage message, bool was_sent);

  /// Interrupts those of the collectives that are still running.
  void interrupt(const std::vector<CollectiveId>& collectives, const Error& error);

  bool is_abandoned(const GroupId& group) const ROLLCALL_REQUIRES(mutex_);

  /// Why nothing more will be offered for that collective, if that is so.
  std::optional<Error> find_refusal(const CollectiveId& collective) ROLLCALL_REQUIRES(mutex_);

  /// Moves the numbers of the group of all workers on past the job's barrier, unless that has been done.
  void pass(const Barrier& barrier) ROLLCALL_REQUIRES(mutex_);

  /// Sends a failure to each taker in the range whose message will never come. It releases the lock.
  void refuse_takers(Slots::iterator first, Slots::iterator last, Lock& lock) ROLLCALL_REQUIRES(mutex_);

  /// The same for all slots, after dropping the messages that nobody will take.
  void sweep(Lock& lock) ROLLCALL_REQUIRES(mutex_);

  LocalWorker& worker_;
  ReferenceTransfer& references_;
  Mutex mutex_;  // Promises are completed outside it.
  std::shared_ptr<const GroupMembers> world_ ROLLCALL_GUARDED_BY(mutex_);
  Slots slots_ ROLLCALL_GUARDED_BY(mutex_);
  std::map<CollectiveId, Running> running_ ROLLCALL_GUARDED_BY(mutex_);
  std::map<GroupId, History> groups_ ROLLCALL_GUARDED_BY(mutex_);
  std::map<int, std::weak_ptr<Session>> takers_
      ROLLCALL_GUARDED_BY(mutex_);  // By rank: where its last take came from.

  // By name: the latest few groups that were abandoned, oldest first. Earlier ones have no history any more.
  std::map<std::uint64_t, std::vector<GroupSequence>> abandoned_ ROLLCALL_GUARDED_BY(mutex_);

  Barrier barrier_ ROLLCALL_GUARDED_BY(mutex_);           // The one that this worker is in, if any.
  bool in_shutdown_ ROLLCALL_GUARDED_BY(mutex_) = false;  // Or in leave().
  bool in_leave_ ROLLCALL_GUARDED_BY(mutex_) = false;
};

/// Names a message that is sent ahead, for Session::send_early() and Link::await_early().
std::uint64_t early_key(const CollectiveId& collective, std::uint64_t slot);

/// Asks a worker for the message that it has, or will have, for this one. From a pool thread.
Future<CollectiveMessage> take_from(Callee callee, const CollectiveId& collective, std::uint64_t slot);

}  // namespace rollcall::detail
