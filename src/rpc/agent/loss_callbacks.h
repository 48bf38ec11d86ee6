#pragma once

#include <rollcall/agent.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "rpc/exec/pool.h"

namespace rollcall::detail {

/// The callbacks of on_worker_lost(), and the losses to replay to new ones. Safe for any thread.
class LossCallbacks {
 public:
  using Callback = std::function<void(const WorkerInfo&)>;

  CallbackId add(Callback callback);
  void remove(CallbackId id, WaitList* waits);

  /// Runs every callback, those added later too, on that pool, which must stop before this object is
  /// destroyed.
  void report(const WorkerInfo& worker, const std::shared_ptr<Pool>& pool);

  /// Forgets the losses, once their pool has stopped; with `callbacks_too`, also the callbacks.
  void reset(bool callbacks_too);

 private:
  void run(CallbackId id, const WorkerInfo& worker);
  void post(CallbackId id, const WorkerInfo& worker) ROLLCALL_REQUIRES(mutex_);

  Mutex mutex_;  // The pool's lock is taken under it.
  std::map<CallbackId, std::shared_ptr<const Callback>> callbacks_ ROLLCALL_GUARDED_BY(mutex_);
  std::multiset<std::pair<CallbackId, std::thread::id>> running_ ROLLCALL_GUARDED_BY(mutex_);
  std::condition_variable returned_;
  std::uint64_t last_id_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  std::vector<WorkerInfo> lost_ ROLLCALL_GUARDED_BY(mutex_);
  std::shared_ptr<Pool> pool_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
