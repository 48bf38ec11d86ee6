#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "rpc/job/join.h"

// What both sides of joining say: why it failed, and whom it waits for.
namespace rollcall::detail {

inline constexpr std::chrono::seconds kProgressInterval{10};

Error join_conflict(const std::string& problem, const Member& culprit);
Error rank_conflict(const Member& first, const Member& second);
std::optional<Error> find_disagreement(const Member& master, const Member& other);
Error lost_while_joining(const Member& member, const std::string& reason);
Error join_timeout(const JoinRequest& request, const std::vector<int>& missing);

/// Tells when the next progress line is due.
class JoinProgress {
 public:
  explicit JoinProgress(const JoinRequest& request) : request_(request) {}

  Duration time_to_wait() const { return timeout_until(std::min(next_line_, request_.deadline)); }
  bool is_over() const { return Clock::now() >= request_.deadline; }

  template <class FindMissing>
  void log_if_due(FindMissing find_missing) {
    if (Clock::now() < next_line_) return;
    next_line_ = Clock::now() + kProgressInterval;
    const std::vector<int> missing = find_missing();
    if (missing.empty()) return;
    log_warn("rank ", request_.self.info.rank, " is waiting for ", format_ranks(missing), " of ",
             request_.self.world_size, " to join");
  }

 private:
  const JoinRequest& request_;
  TimePoint next_line_ = Clock::now() + kProgressInterval;
};

}  // namespace rollcall::detail
