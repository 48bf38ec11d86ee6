#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "base/wait.h"
#include "rpc/job/join.h"

// What both sides of joining say: why it failed, and whom it waits for.
namespace rollcall::detail {

/// How long the store gets to hand over a key that is known to be there.
inline constexpr std::chrono::seconds kFetchTimeout{10};

Error join_conflict(const std::string& problem, const Member& culprit);
Error rank_conflict(const Member& first, const Member& second);
std::optional<Error> find_disagreement(const Member& master, const Member& other);
Error lost_while_joining(const Member& member, const std::string& reason);
Error join_timeout(const JoinRequest& request, const std::vector<int>& missing);

/// Tells when the next progress line is due.
class JoinProgress {
 public:
  explicit JoinProgress(const JoinRequest& request) : request_(request) {}

  Duration time_to_wait() const {
    return timeout_until(std::min({wait_.next_line(), request_.deadline, Clock::now() + kLongestSleep}));
  }
  bool is_over() const { return Clock::now() >= request_.deadline; }

  template <class FindMissing>
  void log_if_due(FindMissing find_missing) {
    wait_.log_if_due([&]() -> std::string {
      const std::vector<int> missing = find_missing();
      if (missing.empty()) return "";
      return concat("for ", format_ranks(missing), " of ", request_.self.world_size, " to join");
    });
  }

 private:
  // Between two sleeps a worker makes sure that rank 0 has not been replaced.
  static constexpr std::chrono::seconds kLongestSleep{10};

  const JoinRequest& request_;
  BlockingWait wait_{{"join", "for the other workers to join"}};
};

}  // namespace rollcall::detail
