#pragma once

#include <rollcall/agent.h>

#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "rpc/exec/pool.h"

namespace rollcall::detail {

/// The callbacks of on_worker_lost() and on_worker_joined(), and the events to replay to new ones. Safe for
/// any thread.
class WorkerCallbacks {
 public:
  struct Event {
    WorkerChange change;
    WorkerInfo worker;
    int incarnation;
  };

  CallbackId add(WorkerChange change, WorkerCallback callback);
  void remove(CallbackId id, WaitList* waits);

  /// Before the first report() of a job. The callbacks run on that pool, which must stop before this object
  /// is destroyed; with `in_order`, one at a time.
  void use_pool(std::shared_ptr<Pool> pool, bool in_order);

  /// Runs the callbacks for that change. Those added later run for it too, until the rank's next event.
  void report(Event event);

  /// Forgets the events, once their pool has stopped; with `callbacks_too`, also the callbacks.
  void reset(bool callbacks_too);

 private:
  struct Subscriber {
    WorkerChange change;
    std::shared_ptr<const WorkerCallback> callback;
  };

  void post(CallbackId id, const Event& event) ROLLCALL_REQUIRES(mutex_);
  void post_task() ROLLCALL_REQUIRES(mutex_);
  void run_next();

  Mutex mutex_;  // The pool's lock is taken under it.
  std::map<CallbackId, Subscriber> subscribers_ ROLLCALL_GUARDED_BY(mutex_);
  std::multiset<std::pair<CallbackId, std::thread::id>> running_ ROLLCALL_GUARDED_BY(mutex_);
  std::condition_variable returned_;
  std::uint64_t last_id_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  std::vector<Event> latest_ ROLLCALL_GUARDED_BY(mutex_);  // Of each rank, oldest first.
  std::list<std::pair<CallbackId, Event>> due_ ROLLCALL_GUARDED_BY(mutex_);
  std::size_t tasks_ ROLLCALL_GUARDED_BY(mutex_) = 0;  // Posted or running. Each takes one entry of due_.
  std::shared_ptr<Pool> pool_ ROLLCALL_GUARDED_BY(mutex_);
  bool in_order_ ROLLCALL_GUARDED_BY(mutex_) = false;
};

}  // namespace rollcall::detail
