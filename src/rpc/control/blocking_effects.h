#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "base/mutex.h"
#include "base/wait.h"
#include "rpc/control/store_runner.h"
#include "rpc/exec/activity.h"

namespace rollcall::detail {

/// Runs those effects of the membership machine that block, which the control thread must not.
///
/// The application's thread waits for its request anyway, so it runs that request's effects. The few others,
/// such as an append to the log, borrow a background thread. So membership needs no thread of its own. Safe
/// for any thread.
class BlockingEffects : public std::enable_shared_from_this<BlockingEffects> {
 public:
  /// `post` takes an event to the machine without blocking. It is not used after close().
  explicit BlockingEffects(std::function<void(Event)> post) : post_(std::move(post)) {}

  // For the application's threads.

  /// Sets the store that effects go to from now on; null lets go of it. It waits briefly for background calls
  /// on the last one, whose `lifetime` should have been stopped.
  void use_store(std::shared_ptr<StoreRunner> store);

  /// Hands the machine a request, and runs its effects until it ends. Throws its failure. One thread at a
  /// time.
  void run_request(Event request, BlockingWait& wait, Activity& activity);

  /// The number that the next request will have.
  std::uint64_t next_request();

  /// Whether the barrier with that number as a request, and that release key, has opened. While the store
  /// cannot say, this waits for it or for the end of the barrier.
  bool has_barrier_opened(std::uint64_t request, const std::string& release_key);

  void close();

  // For the control thread. None blocks.

  /// Takes a CallStore, AwaitIdleness, ReportWait or RequestEnded.
  void add(Effect effect);
  void cancel(std::uint64_t id);

 private:
  Effect take_next();
  void call_store(const effect::CallStore& request);
  void await_idleness(const effect::AwaitIdleness& request, Activity& activity);
  void start_in_background(const effect::CallStore& request);
  std::stop_token stop_token_of(std::uint64_t id);
  void finish(std::uint64_t id, Event answer);

  Mutex mutex_;  // The loop's lock is taken under it.
  std::condition_variable changed_;
  std::function<void(Event)> post_ ROLLCALL_GUARDED_BY(mutex_);
  std::shared_ptr<StoreRunner> store_ ROLLCALL_GUARDED_BY(mutex_);
  bool has_request_ ROLLCALL_GUARDED_BY(mutex_) = false;
  std::uint64_t requests_ended_ ROLLCALL_GUARDED_BY(mutex_) = 0;
  bool last_request_succeeded_ ROLLCALL_GUARDED_BY(mutex_) = false;
  std::deque<Effect> for_request_ ROLLCALL_GUARDED_BY(mutex_);
  std::map<std::uint64_t, std::stop_source> unanswered_ ROLLCALL_GUARDED_BY(mutex_);  // By id.
};

}  // namespace rollcall::detail
