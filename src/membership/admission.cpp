#include "membership/admission.h"

#include <algorithm>

#include "base/text.h"
#include "membership/timings.h"

namespace rollcall::detail {

TimePoint Admission::next_wake() const {
  return std::min({reminder.due(), request.deadline, scheduler.after(membership::kLongestStoreSleep)});
}

void Admission::report_missing(const std::vector<int>& missing) {
  reminder.report(
      missing.empty() ? "" : concat("for ", format_ranks(missing), " of ", self().world_size, " to join"));
}

Error Admission::timeout_error(const std::vector<int>& missing) const {
  return {ErrorCode::timeout, concat("cannot join the job: ", format_ranks(missing), " of ",
                                     self().world_size, " did not arrive within ", job.settings.join_timeout,
                                     "; start the rest, or raise ROLLCALL_JOIN_TIMEOUT")};
}

Error join_conflict(const std::string& problem, const Member& culprit) {
  return {ErrorCode::join_conflict, concat("cannot join the job: ", problem), culprit.info.name};
}

std::optional<Error> find_disagreement(const Member& master, const Member& other) {
  if (master.protocol != other.protocol) {
    return join_conflict(
        concat(master.describe(), " speaks protocol version ", master.protocol, " and ", other.describe(),
               " version ", other.protocol, "; use one release of rollcall"),
        other);
  }
  if (master.world_size != other.world_size) {
    return join_conflict(concat(master.describe(), " has world size ", master.world_size, " and ",
                                other.describe(), " has world size ", other.world_size),
                         other);
  }
  return std::nullopt;
}

Error lost_while_joining(const Member& member, const std::string& reason) {
  return {ErrorCode::worker_lost, concat("worker ", member.describe(), " was lost while joining: ", reason),
          member.info.name};
}

}  // namespace rollcall::detail
