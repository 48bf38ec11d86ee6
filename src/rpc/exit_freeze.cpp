#include "rpc/exit_freeze.h"

#include <unistd.h>

#include <cstdlib>
#include <vector>

namespace rollcall::detail {
namespace {

class LivePools {
 public:
  static LivePools& instance() {
    static auto* const pools = new LivePools;
    return *pools;
  }

  void add(const std::shared_ptr<Pool>& pool) {
    const std::lock_guard lock(mutex_);
    if (process_.exchange(::getpid()) != ::getpid()) pools_.clear();
    std::erase_if(pools_, [](const std::weak_ptr<Pool>& entry) { return entry.expired(); });
    pools_.push_back(pool);
  }

  void freeze() {
    if (process_ != ::getpid()) return;  // A forked child has none of the threads.
    const std::lock_guard lock(mutex_);
    for (const std::weak_ptr<Pool>& entry : std::exchange(pools_, {})) {
      if (const std::shared_ptr<Pool> pool = entry.lock()) pool->freeze();
    }
  }

 private:
  std::atomic<pid_t> process_{0};
  std::mutex mutex_;
  std::vector<std::weak_ptr<Pool>> pools_;
};

// exit() destroys its own thread's thread-locals before any static, even one made after atexit() was called.
struct MainThreadExit {
  ~MainThreadExit() { LivePools::instance().freeze(); }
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
    std::atexit([] { LivePools::instance().freeze(); });
}

void freeze_at_exit(const std::shared_ptr<Pool>& pool) {
  LivePools::instance().add(pool);
  freeze_before_present_statics();
}

}  // namespace rollcall::detail
