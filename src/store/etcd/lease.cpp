#include "store/etcd/lease.h"

#include <algorithm>
#include <cmath>

#include "base/background.h"
#include "base/log.h"
#include "base/system.h"

namespace rollcall::detail {
namespace {

// FNV-1a, made positive. It must be the same in every release, since they may share a cluster.
std::int64_t lease_id_for(std::string_view prefix) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : prefix) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return static_cast<std::int64_t>(hash >> 1 | 1);
}

}  // namespace

EtcdLease::EtcdLease(EtcdCluster& cluster, std::string_view prefix, Duration ttl)
    : cluster_(cluster), id_(has_limit(ttl) ? lease_id_for(prefix) : 0) {
  constexpr int kAlreadyGranted = 9;
  constexpr double kLongestSeconds = 9e9;  // etcd's own limit.
  if (id_ == 0) return;
  const auto seconds = static_cast<std::int64_t>(std::ceil(std::min(ttl.count(), kLongestSeconds)));
  // Somebody else's grant may have another time to live, and may be running out just now.
  while ((ttl = renew()) <= forever) {
    cluster_.call("/v3/lease/grant", concat(R"({"ID":")", id_, R"(","TTL":")", seconds, R"("})"), {},
                  kAlreadyGranted);
  }
  thread_ = start_thread("rollcall-lease", [this, ttl] { keep_alive(ttl); });
}

EtcdLease::~EtcdLease() {
  stop_.request_stop();
  if (thread_.joinable()) thread_.join();
}

// The time that the lease now has, or zero if there is no such lease.
Duration EtcdLease::renew() {
  return Duration(
      cluster_.call("/v3/lease/keepalive", concat(R"({"ID":")", id_, R"("})"), {.stop = stop_.get_token()})
          .ttl);
}

void EtcdLease::keep_alive(Duration ttl) {
  const NeverBlock never_block;
  while (has_limit(ttl)) {
    try {
      cluster_.pause(ttl / 4, {.stop = stop_.get_token()});
      ttl = renew();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) return;
      log_warn("cannot renew the lease on the job's keys: ", error.what());
    }
  }
  cluster_.fail(
      Error(ErrorCode::unavailable,
            "the job's keys in etcd have expired, as nobody renewed their lease in time; see lease_ttl"));
}

}  // namespace rollcall::detail
