#pragma once

#include <rollcall/group.h>

#include <cstddef>
#include <span>
#include <string>

namespace rollcall::detail {

/// The arithmetic of all_reduce. Arrays are aligned for the type, of one length, and do not overlap.
struct Reduction {
  NumberType type;
  ReduceOp op;

  /// "the sum of 12 f32".
  std::string describe(std::size_t bytes) const;

  void combine(std::span<std::byte> into, const std::byte* from) const;

  /// Once all `members` arrays have been combined.
  void finish(std::span<std::byte> total, int members) const;
};

}  // namespace rollcall::detail
