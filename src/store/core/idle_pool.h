#pragma once

#include <memory>
#include <vector>

#include "base/mutex.h"

namespace rollcall::detail {

/// Idle objects, such as connections, that serve one call at a time. For any thread.
template <class T>
class IdlePool {
 public:
  /// Null if there is none.
  std::unique_ptr<T> take() {
    const MutexLock lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<T> object = std::move(idle_.back());
    idle_.pop_back();
    return object;
  }

  void put(std::unique_ptr<T> object) {
    const MutexLock lock(mutex_);
    idle_.push_back(std::move(object));
  }

 private:
  Mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
