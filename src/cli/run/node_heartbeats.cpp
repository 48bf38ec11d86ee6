#include "cli/run/node_heartbeats.h"

#include <algorithm>
#include <utility>

#include "cli/common/timings.h"
#include "cli/run/node_keys.h"

namespace rollcall::detail {

Duration heartbeat_interval(const Job& job) {
  if (!has_limit(job.peer_timeout)) return kNodeHeartbeatInterval;
  return std::min(kNodeHeartbeatInterval, job.peer_timeout / kNodeHeartbeatsPerTimeout);
}

NodeHeartbeats::NodeHeartbeats(Store& store, const Job& job)
    : store_(store),
      job_(job),
      interval_(heartbeat_interval(job)),
      peers_(job.nodes, Peer{SilenceMeter(job.peer_timeout)}) {}

void NodeHeartbeats::send() { store_.set(node_keys::heartbeat(job_.node_rank), concat(++sent_)); }

std::vector<int> NodeHeartbeats::find_lost() {
  const Store::Values heartbeats = store_.multi_get(node_keys::of_all(job_.nodes, node_keys::heartbeat));
  std::vector<int> lost;
  for (int node = 1; node < job_.nodes; ++node) {
    Peer& peer = peers_[node];
    peer.silence.end_sleep();
    if (std::exchange(peer.last_heartbeat, heartbeats[node]) != heartbeats[node]) peer.silence.heard();
    peer.silence.start_sleep(deadline_after(interval_));
    if (peer.is_lost || !peer.silence.has_expired()) continue;
    peer.is_lost = true;
    lost.push_back(node);
  }
  return lost;
}

}  // namespace rollcall::detail
