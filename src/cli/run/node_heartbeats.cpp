#include "cli/run/node_heartbeats.h"

#include <algorithm>

#include "cli/common/timings.h"
#include "cli/run/node_keys.h"

namespace rollcall::detail {

NodeHeartbeats::NodeHeartbeats(Store& store, const Job& job)
    : store_(store),
      job_(job),
      interval_(job.peer_timeout > forever
                    ? std::min(kNodeHeartbeatInterval, job.peer_timeout / kNodeHeartbeatsPerTimeout)
                    : kNodeHeartbeatInterval),
      peers_(job.nodes) {}

void NodeHeartbeats::send() { store_.set(node_keys::heartbeat(job_.node_rank), concat(++sent_)); }

// Silence is counted in intervals, not read from the clock, so that none builds up while this process is
// stopped.
std::vector<int> NodeHeartbeats::find_lost() {
  const Store::Values heartbeats = store_.multi_get(node_keys::of_all(job_.nodes, node_keys::heartbeat));
  std::vector<int> lost;
  for (int node = 1; node < job_.nodes; ++node) {
    Peer& peer = peers_[node];
    peer.silence = peer.last_heartbeat == heartbeats[node] ? peer.silence + interval_ : Duration(0);
    peer.last_heartbeat = heartbeats[node];
    if (peer.is_lost || job_.peer_timeout <= forever || peer.silence < job_.peer_timeout) continue;
    peer.is_lost = true;
    lost.push_back(node);
  }
  return lost;
}

}  // namespace rollcall::detail
