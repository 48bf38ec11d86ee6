#include "rpc/control/stored_job.h"

#include "membership/stored_log.h"
#include "membership/timings.h"

namespace rollcall::detail {
namespace {

// A key may be deleted between the two requests.
std::optional<Store::Values> read_if_present(Store& store, const std::vector<std::string>& keys) try {
  if (keys.empty()) return Store::Values();
  if (!store.missing(keys).empty()) return std::nullopt;
  return store.multi_get(keys, membership::kPeekTimeout);
} catch (const Error& error) {
  if (error.code() != ErrorCode::timeout) throw;
  return std::nullopt;
}

std::optional<std::string> read_founders_table(Store& store, const JobKeys& keys) {
  const auto record = read_if_present(store, {keys.outcome()});
  if (!record) return std::nullopt;
  Outcome outcome = Outcome::decode(record->at(0));
  if (outcome.chunks == 0) return std::nullopt;
  for (std::size_t index = 1; index < outcome.chunks; ++index) {
    const auto chunk = read_if_present(store, {keys.chunk(index)});
    if (!chunk) return std::nullopt;
    outcome.first_chunk += chunk->at(0);
  }
  return std::move(outcome.first_chunk);
}

}  // namespace

std::optional<StoredJob> read_stored_job(Store& store) {
  const auto announced = read_if_present(store, {JobKeys::kMaster});
  if (!announced) return std::nullopt;
  StoredJob job{Member::decode(announced->at(0)), nullptr};
  const JobKeys keys(job.announcement.generation);
  const std::optional<std::string> table = read_founders_table(store, keys);
  if (!table) return job;
  // The leader may replace the snapshot while it is being read. The next head then names the new one.
  constexpr int kMostTries = 10;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const auto record = read_if_present(store, {keys.head()});
    if (!record) break;
    const LogHead head = LogHead::decode(record->at(0));
    if (head.is_superseded) break;
    const auto chunks = read_if_present(store, snapshot_keys(keys, head));
    if (!chunks) continue;
    JobLog log(job.announcement, decode_table(*table, -1), -1);
    if (!chunks->empty()) log.apply(decode_snapshot(*chunks));
    log.apply(head.entries);
    job.view = log.view();
    break;
  }
  return job;
}

}  // namespace rollcall::detail
