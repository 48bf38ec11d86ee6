#include "rpc/agent/loss_callbacks.h"

#include <algorithm>

#include "base/fork.h"
#include "base/log.h"

namespace rollcall::detail {

CallbackId LossCallbacks::add(Callback callback) {
  if (!callback) throw Error(ErrorCode::invalid_argument, "on_worker_lost was given no callback");
  const MutexLock lock(mutex_);
  const CallbackId id{++last_id_};
  callbacks_.emplace(id, std::make_shared<const Callback>(std::move(callback)));
  for (const WorkerInfo& worker : lost_) post(id, worker);
  return id;
}

void LossCallbacks::remove(CallbackId id, WaitList* waits) {
  const Pool::Blocked blocked;
  BlockingWait wait({"handler", "in remove_callback() for the callback to return"}, waits);
  decltype(callbacks_)::node_type removed;  // Destroyed after the lock is released.
  MutexLock lock(mutex_);
  removed = callbacks_.extract(id);
  // A callback that removes itself does not wait, or two of its runs could wait for each other.
  if (running_.contains({id, std::this_thread::get_id()})) return;
  wait.until(returned_, lock, [&]() ROLLCALL_REQUIRES(mutex_) {
    return std::ranges::none_of(running_, [id](auto& run) { return run.first == id; });
  });
}

void LossCallbacks::report(const WorkerInfo& worker, const std::shared_ptr<Pool>& pool) {
  const MutexLock lock(mutex_);
  pool_ = pool;
  lost_.push_back(worker);
  for (const auto& [id, callback] : callbacks_) post(id, worker);
}

void LossCallbacks::reset(bool callbacks_too) {
  decltype(callbacks_) dropped;
  const MutexLock lock(mutex_);
  lost_.clear();
  pool_.reset();
  if (callbacks_too) dropped.swap(callbacks_);
}

void LossCallbacks::post(CallbackId id, const WorkerInfo& worker) {
  std::shared_ptr<Task> task = make_task([this, id, worker] { run(id, worker); });
  pool_->post(task);
}

void LossCallbacks::run(CallbackId id, const WorkerInfo& worker) {
  MutexLock lock(mutex_);
  const auto found = callbacks_.find(id);
  if (found == callbacks_.end()) return;
  std::shared_ptr<const Callback> callback = found->second;
  const auto run = running_.insert({id, std::this_thread::get_id()});
  lock.unlock();
  const ProcessTag process;
  try {
    (*callback)(worker);
  } catch (const std::exception& error) {
    log_error("an on_worker_lost callback threw: ", error.what());
  } catch (...) {
    log_error("an on_worker_lost callback threw something that is not a std::exception");
  }
  if (process.is_inherited()) end_forked_task();
  callback.reset();
  lock.lock();
  running_.erase(run);
  returned_.notify_all();
}

}  // namespace rollcall::detail
