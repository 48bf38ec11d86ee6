#include "rpc/exec/exit_freeze.h"

#include <vector>

#include "base/exit.h"
#include "base/fork.h"
#include "base/mutex.h"

namespace rollcall::detail {
namespace {

class LivePools {
 public:
  void add(const std::shared_ptr<Pool>& pool) {
    const MutexLock lock(mutex_);
    std::erase_if(pools_, [](const std::weak_ptr<Pool>& entry) { return entry.expired(); });
    pools_.push_back(pool);
  }

  void freeze() {
    const MutexLock lock(mutex_);
    for (const std::weak_ptr<Pool>& entry : std::exchange(pools_, {})) {
      if (const std::shared_ptr<Pool> pool = entry.lock()) {
        pool->freeze();
        pool->unobserved_failures().log_counts({});
      }
    }
    per_process<UnobservedFailures>().log_counts({});
  }

 private:
  Mutex mutex_;
  std::vector<std::weak_ptr<Pool>> pools_ ROLLCALL_GUARDED_BY(mutex_);
};

[[gnu::constructor(101)]] void freeze_pools_at_exit() {
  set_user_code_stopper([] { per_process<LivePools>().freeze(); });
}

}  // namespace

void freeze_at_exit(const std::shared_ptr<Pool>& pool) {
  per_process<LivePools>().add(pool);
  stop_user_code_before_present_statics();
}

}  // namespace rollcall::detail
