#pragma once

#include <rollcall/detail/spin_lock.h>

#include <mutex>

// Locks that Clang's thread-safety analysis understands. `scripts/lint` then rejects any use of a member that
// is marked ROLLCALL_GUARDED_BY(mutex_) without that lock. Other compilers see plain standard locks.
#if defined(__clang__)
#define ROLLCALL_ANNOTATION(x) __attribute__((x))
#else
#define ROLLCALL_ANNOTATION(x)
#endif

/// On a member: it may be used only with that lock held.
#define ROLLCALL_GUARDED_BY(lock) ROLLCALL_ANNOTATION(guarded_by(lock))

/// On a function or lambda: the caller holds that lock, before the call and after it.
#define ROLLCALL_REQUIRES(...) ROLLCALL_ANNOTATION(requires_capability(__VA_ARGS__))

/// On a function: the analysis cannot follow its locking. Say why beside each use.
#define ROLLCALL_NO_LOCK_ANALYSIS ROLLCALL_ANNOTATION(no_thread_safety_analysis)

namespace rollcall::detail {

/// A lockable type that members can be guarded by. Take it with a ScopedLock.
template <class Lockable>
class ROLLCALL_ANNOTATION(capability("mutex")) Annotated : public Lockable {
 public:
  /// Tells the analysis that the lock is held, where it cannot see that. It checks nothing when it runs.
  void assume_held() const ROLLCALL_ANNOTATION(assert_capability(this)) {}
};

using Mutex = Annotated<std::mutex>;
using SpinMutex = Annotated<SpinLock>;

/// A std::unique_lock, so it also serves condition variables.
template <class Lockable>
class ROLLCALL_ANNOTATION(scoped_lockable) ScopedLock : public std::unique_lock<Lockable> {
 public:
  explicit ScopedLock(Annotated<Lockable>& mutex) ROLLCALL_ANNOTATION(acquire_capability(mutex))
      : std::unique_lock<Lockable>(mutex) {}
  ~ScopedLock() ROLLCALL_ANNOTATION(release_capability()) {}  // NOLINT(modernize-use-equals-default)

  void lock() ROLLCALL_ANNOTATION(acquire_capability()) { std::unique_lock<Lockable>::lock(); }
  void unlock() ROLLCALL_ANNOTATION(release_capability()) { std::unique_lock<Lockable>::unlock(); }
};

using MutexLock = ScopedLock<std::mutex>;
using SpinMutexLock = ScopedLock<SpinLock>;

}  // namespace rollcall::detail
