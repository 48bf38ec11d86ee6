#pragma once

#include <functional>
#include <memory>

namespace rollcall::detail {

/// Runs `task`, which may block but must not throw, on one of a few threads that exist only while they have
/// work. False if there is no such thread and the system has none to give.
bool run_in_background(std::function<void()> task);

/// While it lives, this thread is one that the whole worker depends on, such as the one that answers
/// heartbeats. Its log lines are then queued, and what may run a user's destructor is destroyed elsewhere.
class NeverBlock {
 public:
  /// Takes an object to another thread, to be destroyed there.
  using Disposer = std::function<void(std::shared_ptr<const void>)>;

  /// Without a disposer, objects go to run_in_background().
  explicit NeverBlock(Disposer disposer = {});
  NeverBlock(const NeverBlock&) = delete;
  ~NeverBlock();

  static bool applies_here();

  /// Drops a reference: at once on an ordinary thread, and otherwise through the disposer.
  static void release(std::shared_ptr<const void> object) noexcept;

 private:
  const Disposer disposer_;
  const NeverBlock* const outer_;
};

}  // namespace rollcall::detail
