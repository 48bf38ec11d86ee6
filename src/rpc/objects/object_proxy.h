#pragma once

#include <rollcall/rref.h>

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "rpc/calls/local_worker.h"
#include "rpc/calls/references.h"

// The client's side of remote objects. A worker has one proxy for each object that it refers to, and the
// owner lists that proxy as a *hold*. The owner keeps an object while it lists any hold on it. Whoever sends
// a reference keeps its own proxy until the owner has listed the receiver's.
namespace rollcall::detail {

class ProxyTable;

/// A method call's place in the order. A stream is a series of calls through one proxy, which one thread at a
/// time adds to. The owner runs a stream's calls in the order of their numbers.
struct StreamPosition {
  std::uint64_t object = 0;
  std::uint64_t hold = 0;
  std::uint64_t stream = 0;
  std::uint64_t number = 0;
  std::uint64_t floor = 0;  // The caller has had an answer to every call of the stream below this one.

  MethodHeader encode() const { return {object, hold, stream, number, floor}; }
  static StreamPosition decode(const MethodHeader& words) {
    return {words[0], words[1], words[2], words[3], words[4]};
  }
};

/// One worker's stand-in for one remote object, which all its RRefs to that object share. It may outlive its
/// job. Safe for any thread.
class ObjectProxy : public std::enable_shared_from_this<ObjectProxy> {
 public:
  ObjectProxy(ProxyTable& table, const Roster& roster, ObjectAddress object, std::uint64_t hold_id,
              bool is_known_to_owner);
  ObjectProxy(const ObjectProxy&) = delete;
  ~ObjectProxy();

  /// The next place in this thread's stream. Each must be given to end_call() once.
  StreamPosition begin_call();

  /// Unless the call is known to have run, tells the owner not to wait for it.
  void end_call(const StreamPosition& position, bool has_run);

  /// Asks the owner to list this proxy's hold. It completes once the owner has, or is lost. It fails if the
  /// owner cannot be reached, and the next announce() then tries again. From a pool thread.
  Future<void> announce();

  /// Throws not_initialized once the worker has left the job, and in a child of fork().
  std::shared_ptr<LocalWorker> worker() const;

  const ObjectAddress address;
  const std::uint64_t hold;  ///< The id by which the owner lists this proxy.
  const WorkerInfo owner;
  const int owner_incarnation;

 private:
  struct Stream {
    std::thread::id thread;
    std::uint64_t next = 0;
    std::set<std::uint64_t> open;  // The unanswered calls. With none, any thread may take the stream over.
  };

  const ProcessTag process_;
  const std::weak_ptr<LocalWorker> worker_;
  ProxyTable& table_;  // It lives as long as the worker.
  Mutex mutex_;
  Future<void> announced_ ROLLCALL_GUARDED_BY(mutex_);
  std::vector<Stream> streams_ ROLLCALL_GUARDED_BY(mutex_);
};

/// One worker's proxies. Safe for any thread.
class ProxyTable final : public ReferenceTransfer {
 public:
  explicit ProxyTable(LocalWorker& worker);

  /// The proxy of an object that is yet to be built on that worker. The constructor's call announces it.
  /// Throws unknown_worker.
  std::shared_ptr<ObjectProxy> create(const Target& owner);

  /// The proxy of an object that somebody else keeps alive until this proxy has been announced. Throws
  /// unknown_worker, or `unavailable` in an elastic job, where the owner may have only just joined.
  std::shared_ptr<ObjectProxy> acquire(const ObjectAddress& address);

  /// For a proxy's destructor.
  void forget(const ObjectAddress& address);

  std::vector<ObjectAddress> addresses_in(const PayloadReferences& references) const override;
  Future<void> receive(std::shared_ptr<PayloadReferences> references,
                       std::vector<ObjectAddress> addresses) override;
  Future<void> send_ahead_of_result(ProcessId caller, std::uint64_t call_id,
                                    const PayloadReferences& references) override;

  LocalWorker& worker() const { return worker_; }

 private:
  LocalWorker& worker_;
  Mutex mutex_;

  // It starts at random, so that no two workers or jobs use one id.
  std::uint64_t last_id_ ROLLCALL_GUARDED_BY(mutex_);
  std::map<ObjectAddress, std::weak_ptr<ObjectProxy>> proxies_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
