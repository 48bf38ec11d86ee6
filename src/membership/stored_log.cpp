#include "membership/stored_log.h"

#include <array>

#include "membership/timings.h"

namespace rollcall::detail {

std::vector<std::string> snapshot_keys(const JobKeys& keys, const LogHead& head) {
  std::vector<std::string> chunks;
  chunks.reserve(head.snapshot_chunks);
  for (std::uint32_t i = 0; i < head.snapshot_chunks; ++i)
    chunks.push_back(keys.snapshot(head.snapshot_id, i));
  return chunks;
}

Procedure<> StoredLog::create(JobKeys keys) {
  reset();
  head_ = {.term = 1, .index = kFoundingIndex, .writer = job_.settings.self.nonce};
  // Not a set, which could undo an append if it were repeated late.
  co_await store_.compare_set(keys.head(), std::string(), head_.encode());
}

void StoredLog::reset() {
  head_ = {};
  is_gone_ = false;
}

Procedure<> StoredLog::read() {
  const std::string key = job_.keys().head();
  const TimePoint start = scheduler_.now();
  for (bool is_taken = false; !is_taken;) {
    const bool is_there = co_await store_.has(key);
    if (!is_there) co_return note_gone();
    auto stored = co_await store_.get(key, scheduler_.after(membership::kPeekTimeout));
    if (stored) is_taken = co_await take(std::move(*stored));
    // A snapshot that somebody has deleted must not make this loop flood the store.
    if (!is_taken) co_await scheduler_.sleep(membership::pause_after(scheduler_.now() - start));
  }
}

// False if the head's snapshot has been replaced meanwhile, so that the head must be read again.
Procedure<bool> StoredLog::take(std::string stored) {
  LogHead head = stored.empty() ? LogHead{.is_superseded = true} : LogHead::decode(stored);
  if (head.is_superseded) {
    note_gone();
    co_return true;
  }
  if (head.snapshot > job_.log().index()) {
    StoreClient::Strings keys = snapshot_keys(job_.keys(), head);
    if (keys.empty()) throw Error(ErrorCode::unavailable, "the head of the job's log names no snapshot");
    const bool is_there = co_await store_.has(keys.front());
    if (!is_there) co_return false;
    const auto chunks = co_await store_.get_all(std::move(keys), scheduler_.after(membership::kPeekTimeout));
    if (!chunks) co_return false;
    job_.apply(decode_snapshot(*chunks));
  }
  if (head.snapshot <= job_.log().index()) job_.apply(head.entries);
  // Two procedures may be reading at once, and their answers may come in either order.
  if (head.revision >= head_.revision) head_ = std::move(head);
  co_return true;
}

// A follower that cannot elect hears of this from its leader, or sees the leader go.
void StoredLog::note_gone() {
  is_gone_ = true;
  if (job_.has_joined() && (job_.can_elect() || job_.is_leader())) job_.depose();
}

Procedure<> StoredLog::catch_up(std::uint64_t index) {
  const Condition has_caught_up = [&] { return job_.log().index() >= index; };
  while (!has_caught_up()) {
    co_await read();
    co_await scheduler_.until(has_caught_up, scheduler_.after(membership::kRetryPause));
  }
}

Procedure<> StoredLog::confirm() {
  const bool is_there = co_await store_.has(job_.keys().head());
  if (is_there) co_return;
  note_gone();
  throw Error(ErrorCode::cancelled, "the head of the job's log is gone");
}

Procedure<bool> StoredLog::swap(LogHead next, LogEntries entries) {
  const JobKeys keys = job_.keys();
  const LogHead before = head_;
  ++next.revision;
  if (!entries.empty()) {
    next.index = entries.back().index;
    next.entries.insert(next.entries.end(), entries.begin(), entries.end());
    if (next.entries.size() > job_.settings.entries_in_head) co_await write_snapshot(next, entries);
  }
  const std::string desired = next.encode();
  const std::string stored = co_await store_.compare_set(keys.head(), before.encode(), desired);
  if (stored == desired) job_.apply(entries);
  const bool is_taken = co_await take(stored);
  if (!is_taken) co_await read();

  // A write whose reply was lost may have taken effect though another has followed it.
  StoreClient::Strings spent;
  for (const LogHead* const head : std::array<const LogHead*, 2>{&before, &next}) {
    if (head->snapshot_id == head_.snapshot_id || is_gone_) continue;
    for (std::string& key : snapshot_keys(keys, *head)) spent.push_back(std::move(key));
  }
  for (const LogEntry& entry : entries) {
    const bool is_lost = entry.kind == LogEntry::Kind::lost && stored == desired;
    if (is_lost && job_.view().is_elastic) spent.push_back(keys.in_shutdown(entry.process));
  }
  if (!spent.empty()) scheduler_.spawn(store_.try_to_erase(std::move(spent)));
  co_return stored == desired;
}

// Each snapshot gets keys of its own, because one that a deposed leader writes may arrive late.
Procedure<> StoredLog::write_snapshot(LogHead& next, const LogEntries& entries) {
  LogEntries all = job_.log().entries();
  std::erase_if(all, [&](const LogEntry& entry) { return entry.index >= entries.front().index; });
  all.insert(all.end(), entries.begin(), entries.end());
  const std::string bytes = encode_snapshot(all);
  const std::size_t size = job_.settings.chunk_bytes();
  next.entries.clear();
  next.snapshot = next.index;
  next.snapshot_id = job_.settings.self.nonce + scheduler_.new_id();
  for (next.snapshot_chunks = 0; next.snapshot_chunks * size < bytes.size(); ++next.snapshot_chunks) {
    co_await store_.set(job_.keys().snapshot(next.snapshot_id, next.snapshot_chunks),
                        bytes.substr(next.snapshot_chunks * size, size));
  }
}

}  // namespace rollcall::detail
