#include "cli/run/elastic_cluster.h"

#include <poll.h>

#include "base/log.h"
#include "cli/common/timings.h"
#include "cli/run/added_node.h"
#include "cli/run/elastic_node.h"
#include "net/socket.h"

namespace rollcall::detail {
namespace {

std::unique_ptr<ElasticProtocol> protocol_for(const Job& job, OutputRelay& output,
                                              const std::stop_token& stop) {
  if (job.adds_workers) return std::make_unique<AddedNode>(job, output, stop);
  return std::make_unique<ElasticNode>(job, output, stop);
}

}  // namespace

ElasticCluster::ElasticCluster(const Job& job, OutputRelay& output)
    : protocol_(protocol_for(job, output, give_up_.get_token())),
      thread_(start_thread("rollcall-nodes", [this] { run(); })) {}

ElasticCluster::~ElasticCluster() {
  must_leave_.ring();
  has_state_.ring();
  if (take_news().is_connected) wait_until_ready(has_left_.fd(), POLLIN, deadline_after(kNodeLeaveTimeout));
  give_up_.request_stop();
  thread_.join();
}

JobNews ElasticCluster::take_news() {
  const MutexLock lock(mutex_);
  has_news_.clear();
  return news_;
}

void ElasticCluster::publish(const NodeState& state) {
  const MutexLock lock(mutex_);
  if (std::exchange(state_, state) != state) has_state_.ring();
}

void ElasticCluster::run() {
  JobNews news;
  try {
    follow_job(news);
  } catch (const Error& error) {
    news.abort = {error.code() == ErrorCode::invalid_argument ? 2 : 1, error.what()};
    news.is_over = true;
    deliver(news);
    wait_until_ready(must_leave_.fd(), POLLIN, kNever);
  }
  try {
    protocol_->leave(state());
  } catch (const Error& error) {
    log_info("could not tell the other nodes that this one is leaving: ", error.what());
  }
  has_left_.ring();
}

void ElasticCluster::follow_job(JobNews& news) {
  for (;;) {
    has_state_.clear();
    if (wait_until_ready(must_leave_.fd(), POLLIN, Clock::now())) return;
    const TimePoint next_step = protocol_->step(state(), news);
    deliver(news);
    wait_until_ready(has_state_.fd(), POLLIN, next_step);
  }
}

void ElasticCluster::deliver(const JobNews& news) {
  const MutexLock lock(mutex_);
  news_ = news;
  has_news_.ring();
}

NodeState ElasticCluster::state() const {
  const MutexLock lock(mutex_);
  return state_;
}

}  // namespace rollcall::detail
