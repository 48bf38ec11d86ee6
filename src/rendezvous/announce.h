#pragma once

#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "rendezvous/launcher.h"

// Tells every process of an MPI launcher where rank 0 listens, without linking MPI.
namespace rollcall::detail {

/// What rank 0 has announced to this process, if it has begun to.
std::optional<std::string> past_announcement();

/// Rank 0 passes a short text without blanks, the others nothing, and all get rank 0's. The exchange needs
/// every rank, so it runs once in the life of a process and later calls return its result.
/// Throws `unavailable`, `timeout` or `cancelled`.
std::string announce(MasterSource source, const std::optional<std::string>& text, TimePoint deadline,
                     const std::stop_token& stop);

/// The exchanges themselves. They block until every rank has come, and sign off when the process exits.
std::string exchange_through_pmi(const std::optional<std::string>& text);
std::string exchange_through_pmix(const std::optional<std::string>& text);

/// The pairs of one PMI-1 reply. Throws `unavailable` unless it is `command` and reports success.
std::map<std::string, std::string> parse_pmi_reply(std::string_view line, std::string_view command);

}  // namespace rollcall::detail
