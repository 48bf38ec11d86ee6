#pragma once

#include <atomic>
#include <memory>

namespace rollcall::detail {

/// The request on whose behalf a thread runs. A continuation or coroutine inherits the context of the thread
/// that attached it, which is how this_call() still works after a wait. Every context is an IncomingCall;
/// this layer needs to know no more of it than is here.
class TaskContext : public std::enable_shared_from_this<TaskContext> {
 public:
  /// Null if this thread has none, or if its request has finished.
  static TaskContext* current();
  static std::shared_ptr<TaskContext> share_current();

  /// While it lives, a context, or none, is this thread's current one.
  class Entered {
   public:
    explicit Entered(TaskContext* context);
    Entered(const Entered&) = delete;
    ~Entered();

   private:
    TaskContext* const previous_;
  };

  bool has_finished() const { return finished_.load(std::memory_order_relaxed); }

 protected:
  ~TaskContext() = default;

  void mark_finished() { finished_.store(true, std::memory_order_relaxed); }

 private:
  std::atomic<bool> finished_{false};
};

}  // namespace rollcall::detail
