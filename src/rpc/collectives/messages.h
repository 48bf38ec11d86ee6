#pragma once

#include <rollcall/buffer.h>
#include <rollcall/fields.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rpc/calls/references.h"

// What passes between the members of a collective. The fields' names are part of the protocol.
namespace rollcall::detail {

/// Names one collective, in the same way on every member.
struct CollectiveId {
  std::uint64_t group = 0;
  std::uint64_t number = 0;  ///< Counts the group's collectives.

  auto operator<=>(const CollectiveId&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

/// One member's value in a broadcast or all_gather. A large one has only its size here, and its bytes follow
/// round the ring.
struct Contribution {
  std::int32_t position = 0;  ///< The member's, in the group.
  std::uint64_t size = 0;
  Buffer<std::byte> bytes;
  std::vector<ObjectAddress> references;  ///< The remote objects that the value refers to.
};
ROLLCALL_FIELDS(Contribution, position, size, bytes, references)

/// An Error, as it travels.
struct CollectiveFailure {
  std::uint16_t code = 0;
  std::string reason;
  std::string worker;
};
ROLLCALL_FIELDS(CollectiveFailure, code, reason, worker)

struct CollectiveMessage {
  Buffer<std::byte> numbers{};  ///< An array, or a piece of one. It comes first, which aligns it.
  std::string description{};    ///< What the sender has called, to be compared with the receiver's call.
  std::vector<Contribution> shares{};
  std::optional<CollectiveFailure> failure{};  ///< Why the message that was asked for will never come.
};
ROLLCALL_FIELDS(CollectiveMessage, numbers, description, shares, failure)

}  // namespace rollcall::detail
