#include "rpc/exec/task_context.h"

#include <pthread.h>

#include <utility>

namespace rollcall::detail {
namespace {

thread_local TaskContext* this_thread_context = nullptr;

[[gnu::constructor(101)]] void leave_the_context_on_fork() {
  ::pthread_atfork(nullptr, nullptr, [] { this_thread_context = nullptr; });
}

}  // namespace

TaskContext* TaskContext::current() {
  TaskContext* const context = this_thread_context;
  return context != nullptr && !context->has_finished() ? context : nullptr;
}

std::shared_ptr<TaskContext> TaskContext::share_current() {
  TaskContext* const context = current();
  return context != nullptr ? context->shared_from_this() : nullptr;
}

TaskContext::Entered::Entered(TaskContext* context)
    : previous_(std::exchange(this_thread_context, context)) {}

TaskContext::Entered::~Entered() { this_thread_context = previous_; }

}  // namespace rollcall::detail
