#include "rpc/exec/exit_freeze.h"

#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "base/fork.h"
#include "base/log.h"

namespace rollcall::detail {
namespace {

class LivePools {
 public:
  void add(const std::shared_ptr<Pool>& pool) {
    const std::lock_guard lock(mutex_);
    std::erase_if(pools_, [](const std::weak_ptr<Pool>& entry) { return entry.expired(); });
    pools_.push_back(pool);
  }

  void freeze() {
    const std::lock_guard lock(mutex_);
    for (const std::weak_ptr<Pool>& entry : std::exchange(pools_, {})) {
      if (const std::shared_ptr<Pool> pool = entry.lock()) {
        pool->freeze();
        pool->unobserved_failures().log_counts({});
      }
    }
    per_process<UnobservedFailures>().log_counts({});
    flush_log();
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Pool>> pools_;
};

// exit() destroys its own thread's thread-locals before any static, even one made after atexit() was called.
struct MainThreadExit {
  ~MainThreadExit() { per_process<LivePools>().freeze(); }
};

// Statics are made on the main thread, whichever thread joins.
[[maybe_unused]] const bool main_thread_is_watched = [] {
  if (::gettid() != ::getpid()) return false;
  [[maybe_unused]] thread_local const MainThreadExit main_thread_exit;
  return true;
}();

}  // namespace

void freeze_before_present_statics() {
  constexpr int kMostRegistrations = 1000;  // They cannot be taken back.
  static std::atomic<int> registrations{0};
  if (registrations < kMostRegistrations && ++registrations <= kMostRegistrations)
    std::atexit([] { per_process<LivePools>().freeze(); });
}

void freeze_at_exit(const std::shared_ptr<Pool>& pool) {
  per_process<LivePools>().add(pool);
  freeze_before_present_statics();
}

}  // namespace rollcall::detail
