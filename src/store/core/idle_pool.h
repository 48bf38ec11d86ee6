#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace rollcall::detail {

/// Idle objects, such as connections, that serve one call at a time. For any thread.
template <class T>
class IdlePool {
 public:
  /// Null if there is none.
  std::unique_ptr<T> take() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<T> object = std::move(idle_.back());
    idle_.pop_back();
    return object;
  }

  void put(std::unique_ptr<T> object) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(object));
  }

 private:
  std::mutex mutex_;  // Guards the objects.
  std::vector<std::unique_ptr<T>> idle_;
};

}  // namespace rollcall::detail
