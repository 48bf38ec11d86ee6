#include "rpc/job/verdicts.h"

namespace rollcall::detail {

Error join_conflict(const std::string& problem, const Member& culprit) {
  return {ErrorCode::join_conflict, concat("cannot join the job: ", problem), culprit.info.name};
}

Error rank_conflict(const Member& first, const Member& second) {
  return join_conflict(concat("duplicate rank ", first.info.rank, ", claimed by both ", first.describe(),
                              " and ", second.describe(), "; give each process a rank of its own"),
                       second);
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

Error join_timeout(const JoinRequest& request, const std::vector<int>& missing) {
  return {ErrorCode::timeout, concat("cannot join the job: ", format_ranks(missing), " of ",
                                     request.self.world_size, " did not arrive within ", request.timeout,
                                     "; start the rest, or raise ROLLCALL_JOIN_TIMEOUT")};
}

}  // namespace rollcall::detail
