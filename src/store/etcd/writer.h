#pragma once

#include "store/etcd/cluster.h"

namespace rollcall::detail {

/// Carries out transactions exactly once, however often they have to be sent. For one thread at a time, and
/// of no use after it has thrown.
///
/// It has a marker key in etcd. Each transaction writes the marker too, and only if that has not been written
/// since the last. So a second copy does nothing, and finds out that the first one got through.
class EtcdWriter {
 public:
  EtcdWriter(EtcdCluster& cluster, std::string_view prefix, std::int64_t lease);

  struct Outcome : EtcdAnswer {
    /// Whether it succeeded in a copy whose reply was lost. Only its revision is known then.
    bool reply_lost = false;
  };

  Outcome write(EtcdTransaction transaction);

  const std::string& marker() const { return marker_; }

 private:
  EtcdCluster::Reply send(EtcdTransaction transaction, std::string_view stamp);
  std::optional<EtcdPair> take_marker(EtcdAnswer& answer);

  EtcdCluster& cluster_;
  const std::string marker_;
  const std::int64_t lease_;
  std::int64_t version_ = 0;  // The marker's.
};

}  // namespace rollcall::detail
