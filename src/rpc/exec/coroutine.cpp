#include <rollcall/coroutine.h>

#include "rpc/exec/pool.h"
#include "rpc/exec/task_context.h"

namespace rollcall::detail {

CoroutineBase::CoroutineBase(std::shared_ptr<LocalState> state) : state_(std::move(state)) {
  state_->mark_as_coroutine();
  if (Pool::current() == nullptr) return;
  owner_ = Pool::current()->coroutines();
  number_ = owner_->next_number();
}

CoroutineBase::~CoroutineBase() {
  if (state_->is_done()) return;
  state_->observe();
  state_->fail(std::make_exception_ptr(
      Error(ErrorCode::not_initialized, "the coroutine was destroyed, because its worker has left the job")));
}

void CoroutineBase::make_internal() {
  owner_.reset();
  state_->observe();
}

void CoroutineBase::resume_when_done(const std::shared_ptr<FutureState>& awaited,
                                     std::coroutine_handle<> coroutine) {
  state_->follow(awaited);
  // Copies, because once the coroutine has been added another thread may destroy it, and this with it.
  const std::shared_ptr<SuspendedCoroutines> owner = owner_;
  const std::uint64_t number = number_;
  if (!owner || !owner->add(number, coroutine, awaited)) {
    return awaited->when_done(make_task([coroutine] { coroutine.resume(); }));
  }
  awaited->when_done(make_task([owner, number, awaited] {
    if (owner->resume(number)) return;
    awaited->observe();
    owner->keep_for_later(make_task([owner, number, context = TaskContext::share_current()] {
      const TaskContext::Entered entered(context.get());
      owner->resume(number, true);
    }));
  }));
}

}  // namespace rollcall::detail
