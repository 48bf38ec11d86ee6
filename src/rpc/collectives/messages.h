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

/// Numbers the groups that regroup makes of one name, from earlier to later. It has three parts so that no
/// number is given out twice, even if all who knew of the first have been lost.
struct GroupSequence {
  std::uint64_t coordinator = 0;  ///< The seniority() of the one that chose the members.
  std::uint64_t formed = 0;       ///< Counts that coordinator's choices.
  std::uint64_t renewed = 0;      ///< How often those members have regrouped without it since.

  auto operator<=>(const GroupSequence&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};
ROLLCALL_FIELDS(GroupSequence, coordinator, formed, renewed)

/// Names one group, in the same way on every member. Unless it comes from regroup, only `members` is set.
struct GroupId {
  std::uint64_t name = 0;  ///< A hash.
  GroupSequence sequence{};

  /// A hash of the processes, so that a successor's messages never match an earlier group's.
  std::uint64_t members = 0;

  auto operator<=>(const GroupId&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};
ROLLCALL_FIELDS(GroupId, name, sequence, members)

/// Names one collective, in the same way on every member.
struct CollectiveId {
  GroupId group{};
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

  /// The sender has ended every collective of this group with a lower number, and will ask for nothing of
  /// them.
  std::uint64_t ended_below = 0;
};
ROLLCALL_FIELDS(CollectiveMessage, numbers, description, shares, failure, ended_below)

}  // namespace rollcall::detail
