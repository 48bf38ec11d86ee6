#pragma once

#include <thread>

#include "store/etcd/cluster.h"

namespace rollcall::detail {

/// The lease on a prefix's keys. Its id follows from the prefix, so every store with that prefix keeps the
/// same one alive, each from a thread of its own. If it expires all the same, the cluster's calls fail.
class EtcdLease {
 public:
  /// With a time to live of `forever` there is no lease, and the id is 0.
  EtcdLease(EtcdCluster& cluster, std::string_view prefix, Duration ttl);
  ~EtcdLease();

  std::int64_t id() const { return id_; }

 private:
  Duration renew();
  void keep_alive(Duration ttl);

  EtcdCluster& cluster_;
  const std::int64_t id_;
  std::stop_source stop_;
  std::thread thread_;
};

}  // namespace rollcall::detail
