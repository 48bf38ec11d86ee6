#pragma once

#include <rollcall/group.h>

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "rpc/objects/references.h"

namespace rollcall::detail {

/// Who is in a group. It never changes.
struct Members {
  /// `ascending` are ranks in the job.
  Members(std::vector<int> ascending, int own_rank);

  int size() const { return static_cast<int>(ranks.size()); }

  /// -1 for a worker that is not a member.
  int position_of(int rank) const;

  const std::vector<int> ranks;
  const int position;  // This worker's.
  const std::uint64_t id;
};

/// One member's value in a broadcast or a gathering. A large one is only announced, and then goes round the
/// ring.
struct Share {
  std::int32_t position = 0;
  std::uint64_t size = 0;
  Buffer<std::byte> bytes;
  std::vector<ObjectAddress> references;
};
ROLLCALL_FIELDS(Share, position, size, bytes, references)

struct CollectiveFailure {
  std::uint16_t code = 0;
  std::string reason;
  std::string worker;
};
ROLLCALL_FIELDS(CollectiveFailure, code, reason, worker)

/// All that ever passes between the members of a collective.
struct Parcel {
  Buffer<std::byte> numbers{};  // First, which aligns them.
  std::string description{};
  std::vector<Share> shares{};
  std::optional<CollectiveFailure> failure{};
};
ROLLCALL_FIELDS(Parcel, numbers, description, shares, failure)

/// Names one collective on every member.
struct Ticket {
  std::uint64_t group = 0;
  std::uint64_t number = 0;

  auto operator<=>(const Ticket&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

/// Where a worker leaves parcels for the others to take. Nothing is ever pushed: each wait in a collective is
/// an open call to the worker that is awaited, which can therefore always say that the parcel will never
/// come. Safe for any thread.
class Mailbox {
 public:
  /// Brief, and called with no lock held.
  using Interrupt = std::function<void(const Error&)>;

  explicit Mailbox(Runtime& runtime) : runtime_(runtime) {}

  /// The group of all workers.
  std::shared_ptr<const Members> world();

  /// Begins the group's next collective, which is interrupted if a member is lost from now on. Throws
  /// `unavailable` once this worker is in shutdown(). Beside the job's barrier, it may ask the store.
  Ticket open(std::shared_ptr<const Members> members, Interrupt interrupt);

  /// After a success, what was offered stays until it is taken. After a failure, takers get that instead.
  void close(const Ticket& ticket, const std::optional<Error>& failure);

  void offer(const Ticket& ticket, std::uint64_t slot, int taker, Parcel parcel);
  Future<Parcel> take(const Ticket& ticket, std::uint64_t slot, int taker);

  /// Runs the job's barrier, which has a place among the collectives of the group of all workers.
  /// `has_opened` says whether any worker can have passed it, and may be called from any thread, even
  /// afterwards.
  void during_barrier(const std::function<void()>& barrier, std::function<bool()> has_opened);

  void note_loss(int rank, const Error& error);
  void enter_shutdown();

  /// Drops everything, once no reply can be sent any more.
  void clear();

 private:
  struct Address {
    Ticket ticket;
    std::uint64_t slot = 0;
    int taker = 0;

    auto operator<=>(const Address&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
  };
  struct Box {
    Promise<Parcel> parcel;
    bool is_offered = false;  // Otherwise its taker came first.
  };
  struct Running {
    std::shared_ptr<const Members> members;
    Interrupt interrupt;
  };
  struct History {
    std::uint64_t next = 0;
    std::map<std::uint64_t, Error> failures;  // The latest few, by number.
  };
  using Boxes = std::map<Address, Box>;
  using Lock = std::unique_lock<std::mutex>;
  using Barrier = std::shared_ptr<const std::function<bool()>>;

  // These need the lock.

  /// Why nothing more will be offered under the ticket, if that is so.
  std::optional<Error> find_refusal(const Ticket& ticket);

  /// Moves the group of all workers on, unless that has been done for this barrier.
  void pass(const Barrier& barrier);

  /// Answers the takers in the range who wait in vain, and releases the lock.
  void refuse_takers(Boxes::iterator first, Boxes::iterator last, Lock& lock);

  Runtime& runtime_;
  std::mutex mutex_;  // Guards the rest. Promises are completed outside it.
  std::shared_ptr<const Members> world_;
  Boxes boxes_;
  std::map<Ticket, Running> running_;
  std::map<std::uint64_t, History> groups_;
  Barrier barrier_;  // The one that this worker is in, if any.
  bool in_shutdown_ = false;
};

/// Asks a worker for the parcel that it has, or will have, for this one. From a pool thread.
Future<Parcel> take_from(Runtime& runtime, int rank, const Ticket& ticket, std::uint64_t slot);

}  // namespace rollcall::detail
