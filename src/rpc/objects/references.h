#pragma once

#include <rollcall/rref.h>

#include <atomic>
#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "rpc/calls/call.h"

// The holder's side of remote objects. The owner keeps an object while it knows of any hold on it, and
// whoever sends a reference keeps its own hold until the owner knows of the receiver's.
namespace rollcall::detail {

class IncomingCall;
class Runtime;

struct ObjectAddress {
  std::int32_t owner = -1;  // The rank, or -1 in an empty reference.
  std::uint64_t id = 0;

  auto operator<=>(const ObjectAddress&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};
ROLLCALL_FIELDS(ObjectAddress, owner, id)

/// A call's place in the order. A stream is a series of calls that one thread at a time adds to.
struct Turn {
  std::uint64_t object = 0;
  std::uint64_t hold = 0;
  std::uint64_t stream = 0;
  std::uint64_t number = 0;
  std::uint64_t floor = 0;  // The caller has had an answer to every call of the stream below this one.

  MethodHeader encode() const { return {object, hold, stream, number, floor}; }
  static Turn decode(const MethodHeader& words) { return {words[0], words[1], words[2], words[3], words[4]}; }
};

/// It may outlive its job. Safe for any thread.
class Hold : public std::enable_shared_from_this<Hold> {
 public:
  Hold(Runtime& runtime, ObjectAddress object, std::uint64_t hold_id, bool is_known_to_owner);
  Hold(const Hold&) = delete;
  ~Hold();

  /// The next place in this thread's stream. Each is given to end_turn() once.
  Turn take_turn();

  /// Unless the call is known to have had its turn, tells the owner not to wait for it.
  void end_turn(const Turn& turn, bool was_used);

  /// Completes once the owner has heard of this hold, or is lost. It fails if the owner cannot be told, and
  /// the next call then tries again. From a pool thread.
  Future<void> announce();

  /// Throws not_initialized once the worker has left the job, and in a child of fork().
  std::shared_ptr<Runtime> runtime() const;

  const ObjectAddress address;
  const std::uint64_t id;
  const WorkerInfo owner;

 private:
  struct Stream {
    std::thread::id thread;
    std::uint64_t next = 0;
    std::set<std::uint64_t> open;  // With none, any thread may take the stream over.
  };

  const ProcessTag process_;
  const std::weak_ptr<Runtime> runtime_;
  std::mutex mutex_;  // Guards the rest.
  Future<void> announced_;
  std::vector<Stream> streams_;
};

/// One worker's holds. Safe for any thread.
class References {
 public:
  explicit References(Runtime& runtime);

  /// The hold on an object that is yet to be built, and whose constructor's call announces it.
  std::shared_ptr<Hold> create(int owner);

  /// The hold on an object that somebody keeps alive until the hold has been announced.
  /// Throws unknown_worker.
  std::shared_ptr<Hold> acquire(const ObjectAddress& address);

  void forget(const ObjectAddress& address);

 private:
  Runtime& runtime_;
  std::mutex mutex_;       // Guards the rest.
  std::uint64_t last_id_;  // Starts at random, so that no two workers or jobs use one id.
  std::map<ObjectAddress, std::weak_ptr<Hold>> holds_;
};

/// The objects that an escort keeps alive.
std::vector<ObjectAddress> addresses_in(const Escort& escort);

/// Acquires them, and completes when the sender may let go. From a pool thread.
Future<void> take_over(Runtime& runtime, std::shared_ptr<Escort> escort,
                       std::vector<ObjectAddress> addresses);

/// Sends a reply once `conditions` are complete and the caller holds what the result refers to.
void answer_with_references(std::shared_ptr<IncomingCall> call, Reply&& reply,
                            std::vector<Future<void>> conditions);

}  // namespace rollcall::detail
