#pragma once

#include <memory>
#include <stop_token>
#include <thread>

#include "base/mutex.h"
#include "base/system.h"
#include "cli/run/elastic_news.h"
#include "cli/run/output_relay.h"

namespace rollcall::detail {

/// The supervisor's link to an elastic job. It runs an ElasticProtocol on a thread of its own, so that none
/// of its methods waits for the store.
class ElasticCluster {
 public:
  ElasticCluster(const Job& job, OutputRelay& output);

  /// Leaves the job, which takes at most a few seconds.
  ~ElasticCluster();

  /// Readable when there is news that has not been taken.
  int fd() const { return has_news_.fd(); }
  JobNews take_news();

  void publish(const NodeState& state);

 private:
  void run();
  void follow_job(JobNews& news);
  void deliver(const JobNews& news);
  NodeState state() const;

  std::stop_source give_up_;  // Fails whatever the thread is waiting for.
  Doorbell has_news_;
  Doorbell has_state_;
  Doorbell must_leave_;
  Doorbell has_left_;

  mutable Mutex mutex_;
  NodeState state_ ROLLCALL_GUARDED_BY(mutex_);
  JobNews news_ ROLLCALL_GUARDED_BY(mutex_);

  // Used only by the thread. It may hold the store's server and proxy, so it outlives that thread.
  const std::unique_ptr<ElasticProtocol> protocol_;

  std::thread thread_;
};

}  // namespace rollcall::detail
