#include "cli/run/node_table.h"

#include <algorithm>

#include "cli/common/timings.h"
#include "cli/run/node_keys.h"

namespace rollcall::detail {

bool NodeTable::is_anybody_present() const {
  return std::ranges::any_of(nodes_, [](const Node& node) { return !node.record.is_absent(); });
}

void NodeTable::read_job() { take_job(peek_all(store_.of_nodes(), {node_keys::kElasticJob})[0]); }

void NodeTable::take_job(std::string stored) {
  const std::string previous_id = job_ ? job_->id : "";
  job_ = stored.empty() ? std::nullopt : std::optional(ElasticJobRecord::decode(stored));
  stored_job_ = std::move(stored);
  if (!job_ || job_->id != previous_id) nodes_.assign(job_ ? job_->nodes : 0, Node());
}

void NodeTable::take_node(Node& node, std::string stored) const {
  if (stored == node.stored) return;
  ElasticNodeRecord record = stored.empty() ? ElasticNodeRecord() : ElasticNodeRecord::decode(stored);
  if (!job_ || record.job_id != job_->id) record = {};
  const bool is_sign_of_life = record.nonce == node.record.nonce && !record.is_absent();
  const SilenceMeter silence(record.peer_timeout);
  node = {std::move(record), is_sign_of_life ? node.signs_of_life + 1 : 0, silence, std::move(stored)};
}

void NodeTable::read_nodes() {
  const int count = static_cast<int>(nodes_.size());
  const TimePoint now = Clock::now();
  Store::Values stored = peek_all(store_.of_nodes(), node_keys::of_all(count, node_keys::record));
  for (int rank = 0; rank < count; ++rank) {
    Node& node = nodes_[rank];
    take_node(node, std::move(stored[rank]));
    node.silence.count_until(now, node.record.peer_timeout / kLooksThatLoseNode);
    if (node.record.is_absent() || !node.silence.has_expired()) continue;
    ElasticNodeRecord lost = node.record;
    lost.presence = ElasticNodeRecord::Presence::lost;
    take_node(node, store_.of_nodes().compare_set(node_keys::record(rank), node.stored, lost.encode()).value);
  }
}

void NodeTable::replace_job(const ElasticJobRecord& record) {
  take_job(store_.of_nodes().compare_set(node_keys::kElasticJob, stored_job_, record.encode()).value);
}

void NodeTable::change_job(const std::function<void(ElasticJobRecord&)>& change) {
  for (const std::string id = job_ ? job_->id : ""; job_ && job_->id == id && !job_->is_over();) {
    ElasticJobRecord changed = *job_;
    change(changed);
    if (changed.encode() == stored_job_) return;
    replace_job(changed);
  }
}

void NodeTable::conclude(const std::function<void(ElasticJobRecord&)>& change) {
  const std::string last_to_enter = job_ ? job_->last_to_enter : "";
  change_job([&](ElasticJobRecord& record) {
    if (record.last_to_enter == last_to_enter) change(record);
  });
}

bool NodeTable::write_node(int rank, const ElasticNodeRecord& record) {
  Node& node = nodes_.at(rank);
  const std::string desired = record.encode();
  // Its own record may differ from the copy: a reply was lost, or the others have marked it as lost.
  do {
    take_node(node, store_.of_nodes().compare_set(node_keys::record(rank), node.stored, desired).value);
  } while (node.stored != desired && node.record.nonce == record.nonce);
  return node.stored == desired;
}

}  // namespace rollcall::detail
