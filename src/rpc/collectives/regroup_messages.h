#pragma once

#include <rollcall/fields.h>

#include <cstdint>
#include <vector>

#include "rpc/collectives/messages.h"

// What workers tell each other in regroup. Any message may be lost, repeated or overtaken. The fields' names
// are part of the protocol.
namespace rollcall::detail {

/// One of the groups of a name. Before the first, its sequence is zero and it has no members.
struct NumberedGroup {
  GroupSequence sequence{};
  std::vector<std::int32_t> ranks{};         ///< Ascending.
  std::vector<std::int32_t> incarnations{};  ///< By position.
};
ROLLCALL_FIELDS(NumberedGroup, sequence, ranks, incarnations)

/// What a worker is doing about one name.
enum class RegroupState : std::uint8_t { unknown, elsewhere, waiting, in_shutdown };

struct RegroupMessage {
  enum class Kind : std::uint8_t {
    // Along the tree of a group, of which they carry only the sequence.
    ready,    ///< Up: the sender and all below it wait to renew the group.
    renewed,  ///< Down: all members do, so the next group has the same members.

    // To the coordinator.
    report,  ///< The sender's latest group, `state`, `version` and `min_size`.

    // From the coordinator.
    survey,    ///< Asks for a report. It carries the latest sequence that the coordinator knows.
    decision,  ///< The group that the receiver's wait ends with.
    progress,  ///< Answers a repeated report with `awaited` and `short_by`.
    refusal,   ///< The wait that was reported with this `version` can never have its `min_size`.
  };

  Kind kind = Kind::ready;
  NumberedGroup group{};
  RegroupState state = RegroupState::unknown;
  std::uint64_t version = 0;  ///< Counts the changes of a worker's state, which orders its reports.
  std::int32_t min_size = 0;
  bool is_repeat = false;               ///< Whether it is sent only because a wait has gone on.
  std::vector<std::int32_t> awaited{};  ///< Ascending ranks.
  std::int32_t short_by = 0;            ///< How many workers are lacking for `min_size`.
};
ROLLCALL_FIELDS(RegroupMessage, kind, group, state, version, min_size, is_repeat, awaited, short_by)

}  // namespace rollcall::detail
