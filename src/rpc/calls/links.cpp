#include "rpc/calls/links.h"
#include "base/text.h"

namespace rollcall::detail {

Links::Links(std::shared_ptr<const Roster> roster, std::shared_ptr<Pool> pool, Connector& connector,
             CallLimits limits)
    : roster_(std::move(roster)),
      pool_(std::move(pool)),
      connector_(connector),
      limits_(limits),
      by_rank_(roster_->size()) {}

std::shared_ptr<Link> Links::make_link(int rank) const {
  return std::make_shared<Link>((*roster_)[rank], rank == roster_->self().rank, pool_, connector_, limits_);
}

Link& Links::add(int rank) {
  const MutexLock lock(mutex_);
  if (Link* const link = find(rank)) return *link;
  Link& link = *links_.emplace_back(make_link(rank));
  if (closed_) link.close(*closed_);
  by_rank_[rank] = &link;
  return link;
}

Link& Links::to_replaced(int rank) {
  const MutexLock lock(mutex_);
  std::shared_ptr<Link>& link = replaced_[rank];
  if (!link) {
    link = make_link(rank);
    link->close(Error(ErrorCode::worker_lost, concat("worker ", roster_->describe(rank),
                                                     " is lost, and another process has its place")));
  }
  return *link;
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
