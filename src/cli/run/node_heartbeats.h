#pragma once

#include <rollcall/store.h>

#include <cstdint>
#include <string>
#include <vector>

#include "cli/run/job.h"
#include "store/core/silence_meter.h"

namespace rollcall::detail {

/// The time between two heartbeats of a node.
Duration heartbeat_interval(const Job& job);

/// Every node raises a number in the store at a fixed interval. Node 0 reads them all, and takes a node for
/// lost when its number has stood still for the peer timeout. For one thread.
class NodeHeartbeats {
 public:
  NodeHeartbeats(Store& store, const Job& job);

  /// How often to call send() and, on node 0, find_lost().
  Duration interval() const { return interval_; }

  void send();

  /// The nodes that are lost as of this call, and were not before.
  std::vector<int> find_lost();

  bool is_lost(int node) const { return peers_[node].is_lost; }

 private:
  struct Peer {
    SilenceMeter silence;
    std::string last_heartbeat{};
    bool is_lost = false;
  };

  Store& store_;
  const Job& job_;
  const Duration interval_;
  std::uint64_t sent_ = 0;
  std::vector<Peer> peers_;
};

}  // namespace rollcall::detail
