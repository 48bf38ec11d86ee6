#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "membership/records.h"
#include "membership/view.h"

namespace rollcall::detail {

/// One process's copy of a job's log, and the view that follows from it.
///
/// So that it stays short however many workers come and go, it drops older entries that later ones have made
/// irrelevant. The others keep their indexes, and still lead from any earlier view to the same last one.
class JobLog {
 public:
  using Subscriber = std::function<void(const std::shared_ptr<const View>&)>;

  /// Starts as the founders do. The last `kept_whole` entries are never dropped.
  JobLog(const Member& announcement, std::shared_ptr<const Roster> founders, int own_rank,
         std::size_t kept_whole = 64);

  const std::shared_ptr<const View>& view() const { return view_; }
  std::uint64_t index() const { return view_->epoch; }
  const LogEntries& entries() const { return entries_; }

  /// The first `most` entries after that index.
  LogEntries entries_after(std::uint64_t index, std::size_t most = SIZE_MAX) const;

  /// Whether no entry after that index has been dropped.
  bool is_whole_after(std::uint64_t index) const;

  /// Appends the entries that are new. They must be all that another copy has after some index that this one
  /// has reached, or the first of those. A subscriber gets each view on the way.
  void apply(const LogEntries& entries, const Subscriber& subscriber = {});

  /// Adds a loss that is in no log to the view.
  void add_verdict(int rank, std::string reason);

  /// For a latecomer that has read its own entry.
  void set_own_rank(int rank);

 private:
  LogEntries::const_iterator first_after(std::uint64_t index) const;
  void drop_irrelevant();

  const std::size_t kept_whole_;
  std::size_t size_to_drop_at_;
  LogEntries entries_ = founding_entries();
  std::shared_ptr<const View> view_;
};

}  // namespace rollcall::detail
