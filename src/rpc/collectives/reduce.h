#pragma once

#include <rollcall/buffer.h>
#include <rollcall/group.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>

namespace rollcall::detail {

/// "f32", "bf16", "bool".
std::string describe_number(NumberType type);

/// The arithmetic of all_reduce. Arrays are aligned for their type, have one length, and do not overlap.
///
/// A *partial* result is what members pass on while they are still combining. It has the type of the
/// elements, except that floats of 16 bits are carried as f32, so that the total is rounded only once.
struct Reduction {
  NumberType type;
  ReduceOp op;

  /// Why the operation cannot be done on this type, if that is so.
  std::optional<Error> find_fault() const;

  /// "the sum of 12 f32".
  std::string describe(std::size_t bytes) const;

  /// Whether partial results are wider than the elements.
  bool widens() const { return type.size == 2 && !is_integer(); }
  std::size_t partial_size(std::size_t bytes) const { return widens() ? 2 * bytes : bytes; }

  /// These copy the elements into a new partial result, and a partial result back.
  Buffer<std::byte> to_partial(std::span<const std::byte> elements) const;
  void from_partial(const std::byte* partial, std::span<std::byte> elements) const;

  /// Combines two partial results.
  void combine(std::span<std::byte> into, const std::byte* from) const;

  /// For a partial result into which all `members` arrays have been combined.
  void finish(std::span<std::byte> total, int members) const;

 private:
  bool is_integer() const {
    return type.kind == NumberType::Kind::signed_integer || type.kind == NumberType::Kind::unsigned_integer;
  }

  /// The numbers that a partial result is made of.
  NumberType partial_type() const;
};

}  // namespace rollcall::detail
