#include "store/etcd/writer.h"

#include "base/system.h"
#include "base/text.h"

namespace rollcall::detail {

EtcdWriter::EtcdWriter(EtcdCluster& cluster, std::string_view prefix, std::int64_t lease)
    : cluster_(cluster), marker_(concat(prefix, "#writer-v1-", to_hex(random_bytes(12)))), lease_(lease) {}

EtcdWriter::Outcome EtcdWriter::write(EtcdTransaction transaction) {
  constexpr std::string_view kWritten = "written";
  EtcdCluster::Reply reply = send(std::move(transaction), kWritten);
  std::optional<EtcdPair> marker = take_marker(reply);
  if (!reply.succeeded && !marker && reply.repeated) {
    // Its conditions do not hold, but might again by the time a copy that is still under way arrives.
    EtcdCluster::Reply fence = send({}, "fenced");
    marker = take_marker(fence);
  }
  if (marker && marker->value == kWritten) return {{.revision = marker->revision, .succeeded = true}, true};
  return {std::move(reply)};
}

EtcdCluster::Reply EtcdWriter::send(EtcdTransaction transaction, std::string_view stamp) {
  transaction.conditions.push_back(etcd_version_is(marker_, version_));
  transaction.then.push_back(etcd_put(marker_, stamp, lease_));
  transaction.otherwise.push_back(etcd_read(marker_));
  EtcdCluster::Reply reply = cluster_.transact(transaction);
  if (reply.succeeded) ++version_;
  return reply;
}

// Removes the marker from what a failed transaction read. Gives it if an unanswered copy has written it.
std::optional<EtcdPair> EtcdWriter::take_marker(EtcdAnswer& answer) {
  if (answer.succeeded) return std::nullopt;
  EtcdPair marker;
  if (!answer.pairs.empty() && answer.pairs.back().key == marker_) {
    marker = std::move(answer.pairs.back());
    answer.pairs.pop_back();
  }
  if (marker.version == version_) return std::nullopt;
  if (marker.version != ++version_) {
    throw Error(ErrorCode::unavailable, "the job's keys in etcd have expired, or somebody has deleted them");
  }
  return marker;
}

}  // namespace rollcall::detail
