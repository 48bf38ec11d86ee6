#include "rpc/calls/links.h"

namespace rollcall::detail {

Links::Links(const View& first, std::shared_ptr<Pool> pool, Connector& connector, CallLimits limits)
    : first_(first.roster),
      is_elastic_(first.is_elastic),
      pool_(std::move(pool)),
      connector_(connector),
      limits_(limits),
      by_rank_(first_->size()) {}

int Links::rank_of(const Target& worker) const {
  if (const auto& rank = worker.rank()) {
    return first_->has_rank(*rank) || find_entry(*rank) != nullptr ? static_cast<int>(*rank) : -1;
  }
  if (const int rank = first_->rank_of(worker.name()); rank >= 0) return rank;
  const Added* entry = added_by_name_[hash_text(worker.name()) % kChains];
  while (entry != nullptr && entry->name != worker.name()) entry = entry->next_by_name;
  return entry != nullptr ? entry->rank : -1;
}

Links::Added* Links::find_entry(long long rank) const {
  Added* entry = added_by_rank_[static_cast<std::size_t>(rank) % kChains];
  while (entry != nullptr && entry->rank != rank) entry = entry->next_by_rank;
  return entry;
}

Link* Links::find_added(int rank) const {
  const Added* const entry = find_entry(rank);
  return entry != nullptr ? entry->link.load() : nullptr;
}

Link& Links::add(int rank) {
  const MutexLock lock(mutex_);
  return find_or_make(rank);
}

Link& Links::find_or_make(int rank) {
  if (Link* const link = find(rank)) return *link;
  Added* const added = find_entry(rank);
  const ProcessId process{rank, added != nullptr ? 0 : first_->incarnation(rank)};
  Link& link = *links_.emplace_back(
      std::make_shared<Link>(added != nullptr ? added->name : (*first_)[rank].name, process,
                             rank == first_->self().rank, is_elastic_, pool_, connector_, limits_, times_));
  if (closed_) link.close(*closed_);
  (added != nullptr ? added->link : by_rank_[rank]) = &link;
  return link;
}

void Links::admit(const std::string& name, const ProcessId& latecomer) {
  const MutexLock lock(mutex_);
  if (!first_->has_rank(latecomer.rank) && find_entry(latecomer.rank) == nullptr) {
    std::atomic<Added*>& by_name = added_by_name_[hash_text(name) % kChains];
    std::atomic<Added*>& by_rank = added_by_rank_[latecomer.rank % kChains];
    Added& entry = added_.emplace_front(name, latecomer.rank, by_name.load(), by_rank.load());
    by_rank = &entry;  // First, since a look-up by name goes on to one by rank.
    by_name = &entry;
  }
  if (latecomer.incarnation > 0 && !closed_) find_or_make(latecomer.rank).reopen(latecomer.incarnation);
}

std::vector<std::shared_ptr<Link>> Links::all() {
  const MutexLock lock(mutex_);
  return links_;
}

void Links::close_all(const Error& cause) {
  MutexLock lock(mutex_);
  if (!closed_) closed_ = cause;
  const std::vector<std::shared_ptr<Link>> links = links_;
  lock.unlock();
  for (const std::shared_ptr<Link>& link : links) link->close(cause);
}

}  // namespace rollcall::detail
