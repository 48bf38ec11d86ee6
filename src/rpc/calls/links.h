#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include <map>
#include "base/mutex.h"
#include "membership/roster.h"
#include "rpc/calls/link.h"

namespace rollcall::detail {

/// A worker's links, each made on first use and kept as long as this object. Safe for any thread.
class Links {
 public:
  Links(std::shared_ptr<const Roster> roster, std::shared_ptr<Pool> pool, Connector& connector,
        CallLimits limits);

  Link& to(int rank) {
    Link* const link = find(rank);
    return link != nullptr ? *link : add(rank);
  }

  /// The link to one process. If another process has its rank by now, that is a closed link, whose calls fail
  /// as worker_lost.
  Link& to(int rank, int incarnation) {
    return incarnation == roster_->incarnation(rank) ? to(rank) : to_replaced(rank);
  }

  /// Null if it has not been used.
  Link* find(int rank) const { return by_rank_[rank].load(std::memory_order_acquire); }

  std::vector<std::shared_ptr<Link>> all();

  /// Closes every link, those made later too.
  void close_all(const Error& cause);

 private:
  Link& add(int rank);
  Link& to_replaced(int rank);
  std::shared_ptr<Link> make_link(int rank) const;

  const std::shared_ptr<const Roster> roster_;
  const std::shared_ptr<Pool> pool_;
  Connector& connector_;
  const CallLimits limits_;
  std::vector<std::atomic<Link*>> by_rank_;

  Mutex mutex_;  // Also held while by_rank_ is written.
  std::vector<std::shared_ptr<Link>> links_ ROLLCALL_GUARDED_BY(mutex_);
  std::map<int, std::shared_ptr<Link>> replaced_ ROLLCALL_GUARDED_BY(mutex_);
  std::optional<Error> closed_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
