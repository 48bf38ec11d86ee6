#include "cli/run/cluster.h"

#include <poll.h>

#include "base/text.h"
#include "cli/common/timings.h"
#include "cli/run/node_protocol.h"
#include "net/socket.h"

namespace rollcall::detail {

Cluster::Cluster(Job job)
    : job_(std::move(job)), thread_(start_thread("rollcall-nodes", [this] { run(); })) {}

Cluster::~Cluster() {
  submit([this] { is_leaving_ = true; });
  if (has_joined_) wait_until_ready(has_left_.fd(), POLLIN, deadline_after(kNodeLeaveTimeout));
  give_up_.request_stop();
  thread_.join();
}

std::vector<ClusterEvent> Cluster::take_events() {
  const MutexLock lock(mutex_);
  has_events_.clear();
  return std::exchange(events_, {});
}

NodeLayout Cluster::layout() const {
  const MutexLock lock(mutex_);
  return layout_;
}

void Cluster::report_failure(int attempt, const Failure& failure) {
  submit([this, attempt, failure] { node_->report_failure(attempt, failure); });
}

void Cluster::report_workers_gone(int attempt) {
  submit([this, attempt] { node_->report_workers_gone(attempt); });
}

void Cluster::abort(const Failure& failure) {
  submit([this, failure] { node_->abort(failure); });
}

void Cluster::submit(Task task) {
  const MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  has_tasks_.request_stop();
}

void Cluster::run() {
  try {
    node_ = std::make_unique<NodeProtocol>(job_, give_up_.get_token());
    has_joined_ = true;
    follow_events();
    node_->leave();
  } catch (const Error& error) {
    const bool lost_master = node_ && node_->has_started() && error.code() == ErrorCode::unavailable;
    deliver({ClusterEvent::Kind::aborted, {1, concat(lost_master ? "node 0 is lost: " : "", error.what())}});
  }
  has_left_.ring();
}

void Cluster::follow_events() {
  for (;;) {
    const std::stop_token interruption = run_tasks();
    if (is_leaving_) return;
    std::optional<ClusterEvent> event = node_->poll(interruption);
    if (!event) continue;
    if (event->kind == ClusterEvent::Kind::started) {
      const MutexLock lock(mutex_);
      layout_ = node_->layout();
    }
    deliver(std::move(*event));
  }
}

// Returns the token that the next submit() stops.
std::stop_token Cluster::run_tasks() {
  MutexLock lock(mutex_);
  const std::vector<Task> batch = std::exchange(tasks_, {});
  has_tasks_ = {};
  std::stop_token token = has_tasks_.get_token();
  lock.unlock();
  for (const Task& task : batch) task();
  return token;
}

void Cluster::deliver(ClusterEvent event) {
  const MutexLock lock(mutex_);
  events_.push_back(std::move(event));
  has_events_.ring();
}

}  // namespace rollcall::detail
