#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/mutex.h"
#include "rpc/objects/hosted_object.h"

namespace rollcall::detail {

/// The objects that one worker owns, and who holds them. Safe for any thread.
class ObjectTable {
 public:
  explicit ObjectTable(const LocalWorker& worker) : worker_(worker) {}

  /// Lists an object that is about to be built, under its first hold. Throws a Refusal if the id is in use or
  /// the holder is lost.
  std::shared_ptr<HostedObject> add(std::uint64_t id, const ClassNames& type, std::uint64_t hold,
                                    ProcessId holder);

  /// Null once nobody holds it.
  std::shared_ptr<HostedObject> find(std::uint64_t id);

  /// Both ignore an object that is not there. From a pool thread, as a release may destroy the object.
  void add_hold(std::uint64_t id, std::uint64_t hold, ProcessId holder);
  void release_hold(std::uint64_t id, std::uint64_t hold);

  /// Releases a lost worker's holds, on the pool.
  void forget_holder(ProcessId process);

  /// Lets go of every object. That destroys each, unless one of its methods has returned a future that is
  /// still pending. From a pool thread, once no call can start any more.
  void clear();

 private:
  struct Entry {
    std::shared_ptr<HostedObject> object;
    std::map<std::uint64_t, ProcessId> holders;  // The process behind each hold.
  };

  bool is_lost(ProcessId holder) const;
  void release_holds_of(ProcessId process);

  const LocalWorker& worker_;

  // The worker's view is read under it, so that a lost worker cannot add a hold after forget_holder().
  Mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> entries_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
