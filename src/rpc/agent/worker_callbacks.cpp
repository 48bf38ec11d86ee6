#include "rpc/agent/worker_callbacks.h"

#include <algorithm>

#include "base/fork.h"
#include "base/log.h"

namespace rollcall::detail {
namespace {

const char* subscribing_function(WorkerChange change) {
  return change == WorkerChange::lost ? "on_worker_lost" : "on_worker_joined";
}

void run_callback(const WorkerCallback& callback, const WorkerCallbacks::Event& event) {
  const ProcessTag process;
  try {
    callback(event.worker, event.incarnation);
  } catch (const std::exception& error) {
    log_error("an ", subscribing_function(event.change), " callback threw: ", error.what());
  } catch (...) {
    log_error("an ", subscribing_function(event.change),
              " callback threw something that is not a std::exception");
  }
  if (process.is_inherited()) end_forked_task();
}

}  // namespace

CallbackId WorkerCallbacks::add(WorkerChange change, WorkerCallback callback) {
  if (!callback) {
    throw Error(ErrorCode::invalid_argument, concat(subscribing_function(change), " was given no callback"));
  }
  const MutexLock lock(mutex_);
  const CallbackId id{++last_id_};
  subscribers_.emplace(id, Subscriber{change, std::make_shared<const WorkerCallback>(std::move(callback))});
  for (const Event& event : latest_) {
    if (event.change == change) post(id, event);
  }
  return id;
}

void WorkerCallbacks::remove(CallbackId id, WaitList* waits) {
  const Pool::Blocked blocked;
  BlockingWait wait({"handler", "in remove_callback() for the callback to return"}, waits);
  decltype(subscribers_)::node_type removed;  // Destroyed after the lock is released.
  MutexLock lock(mutex_);
  removed = subscribers_.extract(id);
  // A callback that removes itself does not wait, or two of its runs could wait for each other.
  if (running_.contains({id, std::this_thread::get_id()})) return;
  wait.interruptibly_until(returned_, lock, [&]() ROLLCALL_REQUIRES(mutex_) {
    return std::ranges::none_of(running_, [id](auto& run) { return run.first == id; });
  });
}

void WorkerCallbacks::use_pool(std::shared_ptr<Pool> pool, bool in_order) {
  const MutexLock lock(mutex_);
  pool_ = std::move(pool);
  in_order_ = in_order;
}

void WorkerCallbacks::report(Event event) {
  const MutexLock lock(mutex_);
  for (const auto& [id, subscriber] : subscribers_) {
    if (subscriber.change == event.change) post(id, event);
  }
  std::erase_if(latest_, [&](const Event& earlier) { return earlier.worker.rank == event.worker.rank; });
  latest_.push_back(std::move(event));
}

void WorkerCallbacks::reset(bool callbacks_too) {
  decltype(subscribers_) dropped;
  const MutexLock lock(mutex_);
  latest_.clear();
  due_.clear();
  tasks_ = 0;
  pool_.reset();
  if (callbacks_too) dropped.swap(subscribers_);
}

void WorkerCallbacks::post(CallbackId id, const Event& event) {
  due_.emplace_back(id, event);
  if (!in_order_ || tasks_ == 0) post_task();
}

void WorkerCallbacks::post_task() {
  if (post_to(*pool_, [this] { run_next(); })) ++tasks_;
}

void WorkerCallbacks::run_next() {
  MutexLock lock(mutex_);
  const auto [id, event] = std::move(due_.front());
  due_.pop_front();
  if (const auto found = subscribers_.find(id); found != subscribers_.end()) {
    std::shared_ptr<const WorkerCallback> callback = found->second.callback;
    const auto run = running_.insert({id, std::this_thread::get_id()});
    lock.unlock();
    run_callback(*callback, event);
    callback.reset();
    lock.lock();
    running_.erase(run);
    returned_.notify_all();
  }
  --tasks_;
  if (in_order_ && !due_.empty()) post_task();
}

}  // namespace rollcall::detail
