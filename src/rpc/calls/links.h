#pragma once

#include <array>
#include <atomic>
#include <forward_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "membership/view.h"
#include "rpc/calls/link.h"

namespace rollcall::detail {

/// A worker's links, one for each rank, each made on first use and kept as long as this object.
///
/// A rank keeps its name and its link whichever process holds it. So this table only grows, and a call finds
/// its link without a lock while rosters come and go. Safe for any thread.
class Links {
 public:
  /// Takes this worker's first view.
  Links(const View& first, std::shared_ptr<Pool> pool, Connector& connector, CallLimits limits);

  /// -1 if no process has held that name or rank.
  int rank_of(const Target& worker) const;

  /// Some process must have held the rank.
  Link& to(int rank) {
    Link* const link = find(rank);
    return link != nullptr ? *link : add(rank);
  }

  /// The same for one process. Once another has its rank, calls to it fail as worker_lost.
  Callee to(int rank, int incarnation) { return {to(rank), incarnation}; }

  /// Null if it has not been used.
  Link* find(int rank) const {
    return first_->has_rank(rank) ? by_rank_[rank].load(std::memory_order_acquire) : find_added(rank);
  }

  std::vector<std::shared_ptr<Link>> all();

  CallTimes& times() { return *times_; }

  /// Sends the calls for a name and rank to this latecomer. Its predecessor's link must have been closed.
  void admit(const std::string& name, const ProcessId& latecomer);

  /// Closes every link for good, those made later too.
  void close_all(const Error& cause);

 private:
  /// A rank that the first roster lacks. It is in a chain of each hash table below.
  struct Added {
    Added(std::string its_name, int its_rank, Added* by_name, Added* by_rank)
        : name(std::move(its_name)), rank(its_rank), next_by_name(by_name), next_by_rank(by_rank) {}

    const std::string name;
    const int rank;
    Added* const next_by_name;
    Added* const next_by_rank;
    std::atomic<Link*> link{nullptr};
  };
  static constexpr std::size_t kChains = 128;

  Added* find_entry(long long rank) const;
  Link* find_added(int rank) const;
  Link& add(int rank);
  Link& find_or_make(int rank) ROLLCALL_REQUIRES(mutex_);

  const std::shared_ptr<const Roster> first_;
  const bool is_elastic_;
  const std::shared_ptr<Pool> pool_;
  Connector& connector_;
  const CallLimits limits_;
  const std::shared_ptr<CallTimes> times_ = std::make_shared<CallTimes>();

  // These are written under the lock, and read without it.
  std::vector<std::atomic<Link*>> by_rank_;
  std::array<std::atomic<Added*>, kChains> added_by_name_{};
  std::array<std::atomic<Added*>, kChains> added_by_rank_{};

  Mutex mutex_;  // A link's lock is taken under it.
  std::forward_list<Added> added_ ROLLCALL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Link>> links_ ROLLCALL_GUARDED_BY(mutex_);
  std::optional<Error> closed_ ROLLCALL_GUARDED_BY(mutex_);
};

}  // namespace rollcall::detail
