#pragma once

namespace rollcall {

/// Lets something outside the library, such as Ctrl-C in an interpreter, end this thread's waits.
///
/// While it lives, a wait on this thread calls `is_interrupted` ten times a second, with no lock held. If
/// that returns true, the wait throws `cancelled`. rpc_sync() and a collective are then cancelled too, though
/// others may have finished that collective; a future or a stream stays as it is. The function must not
/// throw. If it makes calls or leaves the job, it may wait for ever for the call that this thread has yet to
/// send.
///
/// Joining, barrier(), shutdown(), leave() and a store's calls do not ask. Make those on another thread, and
/// wait for a Promise.
class InterruptCheck {
 public:
  /// With null, this thread's waits ask nobody.
  explicit InterruptCheck(bool (*is_interrupted)());
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;
  ~InterruptCheck();

 private:
  bool (*const previous_)();
};

}  // namespace rollcall
