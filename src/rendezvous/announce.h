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

/// On rank 0, the text that an earlier call of announce() was given. Otherwise nothing.
std::optional<std::string> past_announcement();

/// Broadcasts a short text without blanks from rank 0. The other ranks pass no text, and all return rank 0's.
/// Every rank must take part, so the exchange runs once in the life of a process. Later calls return its
/// result. Throws `unavailable`, `timeout` or `cancelled`.
std::string announce(MasterSource source, const std::optional<std::string>& text, TimePoint deadline,
                     const std::stop_token& stop);

/// That broadcast in each protocol. Both block until every rank has arrived, and finalize the protocol in a
/// way that leaves it usable for an MPI library.
std::string exchange_through_pmi(const std::optional<std::string>& text);
std::string exchange_through_pmix(const std::optional<std::string>& text);

/// The pairs of one PMI-1 reply. Throws `unavailable` unless it is `command` and reports success.
std::map<std::string, std::string> parse_pmi_reply(std::string_view line, std::string_view command);

}  // namespace rollcall::detail
