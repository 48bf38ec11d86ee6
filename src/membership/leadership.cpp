#include "membership/leadership.h"

#include <algorithm>

#include "base/text.h"
#include "membership/timings.h"

namespace rollcall::detail {

Leadership::Leadership(Scheduler& scheduler, JobState& job, StoreClient& store,
                       std::function<void()> on_deposed)
    : scheduler_(scheduler), job_(job), store_(store), on_deposed_(std::move(on_deposed)) {}

Procedure<> Leadership::create_log(JobKeys keys) {
  head_ = {.term = 1, .index = kFoundingIndex, .writer = job_.settings.self.nonce};
  // Not a set, which could undo an append if it were repeated late.
  co_await store_.compare_set(keys.head(), std::string(), head_.encode());
}

void Leadership::declare_lost(int rank, std::string reason) {
  const auto is_about_it = [rank](const LogEntry& entry) { return entry.process.rank == rank; };
  if (job_.is_over() || job_.view().is_lost(rank) || std::ranges::any_of(unwritten_, is_about_it)) return;
  append(LogEntry::Kind::lost, rank, std::move(reason));
}

void Leadership::resign(const Error& store_failure) {
  append(LogEntry::Kind::left, job_.own_rank(), concat("rank 0 has left the job: ", store_failure.what()));
  job_.apply(unwritten_);
}

void Leadership::append(LogEntry::Kind kind, int rank, std::string reason) {
  const std::uint64_t index = head_.index + unwritten_.size() + 1;
  unwritten_.push_back({index, kind, job_.process_of(rank), std::move(reason)});
  if (index == job_.log().size() + 1) scheduler_.spawn(apply_when_overdue(index));
  if (!std::exchange(is_writing_, true)) scheduler_.spawn(write_all());
}

// A job never gets another leader, so nobody else can write a different entry at this index. Its losses
// therefore need not wait for a store that is slow or dead, and calls to a dead worker fail all the same.
Procedure<> Leadership::apply_when_overdue(std::uint64_t index) {
  while (!job_.is_over() && job_.log().size() < head_.index + unwritten_.size()) {
    co_await scheduler_.until([&] { return job_.log().size() >= index || store_.failure(); },
                              scheduler_.after(membership::kTimeToRecordLoss));
    if (job_.log().size() < index && !job_.is_over()) job_.apply(unwritten_);
    index = job_.log().size() + 1;
  }
}

Procedure<> Leadership::write_all() {
  try {
    while (!unwritten_.empty()) co_await write_next_head();
  } catch (const Error& error) {
    scheduler_.log(LogLevel::debug, concat("could not append to the job's log: ", error.what()));
    // The store may only have rejected this value, but a leader that cannot write its log cannot go on.
    if (!job_.is_over()) store_.fail(error);
  }
  is_writing_ = false;
}

Procedure<> Leadership::write_next_head() {
  const JobKeys keys = job_.keys();
  const LogEntries batch = unwritten_;
  LogHead next = head_;
  next.index = batch.back().index;
  next.entries.insert(next.entries.end(), batch.begin(), batch.end());
  if (next.entries.size() > job_.settings.entries_in_head) {
    LogEntries all(job_.log().begin(), job_.log().begin() + head_.index);
    all.insert(all.end(), batch.begin(), batch.end());
    next.snapshot = next.index;
    next.entries.clear();
    co_await store_.set(keys.snapshot(next.snapshot),
                        encode_snapshot(std::move(all), job_.settings.value_bytes));
  }
  const std::string desired = next.encode();
  const std::string stored = co_await store_.compare_set(keys.head(), head_.encode(), desired);
  if (stored != desired) {
    on_deposed_();
    throw Error(ErrorCode::cancelled, "its head is not this leader's");
  }
  const std::uint64_t old_snapshot = std::exchange(head_, std::move(next)).snapshot;
  unwritten_.erase(unwritten_.begin(), unwritten_.begin() + batch.size());
  job_.apply(batch);
  if (old_snapshot == 0 || old_snapshot == head_.snapshot) co_return;
  StoreClient::Strings spent{keys.snapshot(old_snapshot)};
  co_await store_.erase(std::move(spent));
}

Procedure<> Leadership::confirm() {
  const bool is_there = co_await store_.has(job_.keys().head());
  if (is_there) co_return;
  on_deposed_();
  throw Error(ErrorCode::cancelled, "the head of the job's log is gone");
}

Procedure<> Leadership::catch_up(std::uint64_t index) {
  const JobKeys keys = job_.keys();
  const Condition has_caught_up = [&] { return job_.log().size() >= index; };
  while (!has_caught_up()) {
    const auto bytes = co_await store_.get(keys.head(), kNever, has_caught_up);
    if (!bytes) break;
    const LogHead head = LogHead::decode(*bytes);
    if (head.snapshot > job_.log().size()) {
      // It is absent if a later snapshot has replaced it, which the next head names.
      const auto snapshot = co_await store_.peek(keys.snapshot(head.snapshot));
      if (snapshot) job_.apply(decode_snapshot(*snapshot));
    }
    job_.apply(head.entries);
    co_await scheduler_.until(has_caught_up, scheduler_.after(membership::kRetryPause));
  }
}

}  // namespace rollcall::detail
