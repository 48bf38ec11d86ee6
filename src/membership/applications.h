#pragma once

#include <string>

#include "membership/leadership.h"

namespace rollcall::detail {

/// The leader's part in admitting a latecomer, for each ping that carries an application. `log_index` is how
/// far the applicant has read the log.
///
/// It returns why the applicant is refused, or "". It keeps no state: the applicant asks again until it is
/// refused or finds its own entry in the log, so a new leader carries on where the last one stopped.
std::string consider_applicant(const Applicant& applicant, std::uint64_t log_index, const JobState& job,
                               FailureDetector& detector, Leadership& leadership);

}  // namespace rollcall::detail
