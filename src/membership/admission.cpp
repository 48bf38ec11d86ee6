#include "membership/admission.h"

#include <algorithm>

#include "base/text.h"
#include "membership/timings.h"

namespace rollcall::detail {
namespace {

// A process without a rank does not know the world size.
std::string describe_founders(const std::vector<int>& ranks, const Member& self) {
  return concat(format_ranks(ranks), self.info.rank < 0 ? "" : concat(" of ", self.world_size));
}

}  // namespace

TimePoint Admission::next_wake() const {
  return std::min({reminder.due(), request.deadline, scheduler.after(membership::kLongestStoreSleep)});
}

void Admission::report_missing(const std::vector<int>& missing) {
  reminder.report(missing.empty() ? "" : concat("for ", describe_founders(missing, self()), " to join"));
}

Error Admission::timeout_error(const std::vector<int>& missing) const {
  return {ErrorCode::timeout,
          concat("cannot join the job: ", describe_founders(missing, self()), " did not arrive within ",
                 job.settings.join_timeout, "; start the rest, or raise ROLLCALL_JOIN_TIMEOUT",
                 request.advice.empty() ? "" : ". Note that ", request.advice)};
}

PingTarget target_of_member(const Member& member, int rank, std::string generation) {
  WorkerInfo worker = member.info;
  worker.rank = rank;  // Whatever its record says.
  return {std::move(worker), 0, std::move(generation), member.is_elastic ? member.nonce : 0,
          member.other_ips};
}

Error other_token_error(const Member& master) {
  return {
      ErrorCode::unauthenticated,
      concat("cannot join the job: the store is in use by a job with another token or TLS setting, under ",
             master.describe(),
             "; give all workers the same ROLLCALL_TOKEN and ROLLCALL_TLS, or each job a run_id of its own")};
}

Error join_conflict(const std::string& problem, const Member& culprit) {
  return {ErrorCode::join_conflict, concat("cannot join the job: ", problem), culprit.info.name};
}

std::optional<Error> find_incompatibility(const Member& master, const Member& other) {
  if (master.protocol != other.protocol) {
    return join_conflict(
        concat(master.describe(), " speaks protocol version ", master.protocol, " and ", other.describe(),
               " version ", other.protocol, "; use one release of rollcall"),
        other);
  }
  if (master.is_elastic != other.is_elastic) {
    return join_conflict(
        concat(master.describe(), " has started ", master.is_elastic ? "an elastic" : "a fixed", " job, and ",
               other.describe(), other.is_elastic ? " is" : " is not",
               " elastic; set the option `elastic` (ROLLCALL_ELASTIC) on all workers or on none"),
        other);
  }
  return std::nullopt;
}

std::optional<Error> find_disagreement(const Member& master, const Member& other) {
  if (auto incompatibility = find_incompatibility(master, other)) return incompatibility;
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
