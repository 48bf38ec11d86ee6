#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

// How collectives see the arrays and tensors that they write to.
namespace rollcall::detail {

struct NumberType {
  enum class Kind { floating, signed_integer, unsigned_integer, brain_floating, complex, boolean };
  Kind kind;
  std::size_t size;
};

template <class T>
constexpr NumberType number_type() {
  static_assert(std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8,
                "rollcall: all_reduce takes floats, doubles and integers of up to 64 bits");
  using Kind = NumberType::Kind;
  if (std::is_floating_point_v<T>) return {Kind::floating, sizeof(T)};
  return {std::is_signed_v<T> ? Kind::signed_integer : Kind::unsigned_integer, sizeof(T)};
}

/// The elements of an array of numbers, or of a tensor.
struct NumberArray {
  std::span<std::byte> bytes;
  NumberType type;
  std::span<const std::int64_t> shape{};  ///< Empty for a plain array.
  std::shared_ptr<const void> owner{};    ///< Null if the caller keeps the bytes alive.
  std::string problem{};                  ///< Why no collective can write to it, if that is so.
};

/// A contiguous range that knows its size. The standard's concepts would need <ranges>, which is slow to
/// compile.
template <class Range>
concept Contiguous = requires(Range& range) {
  std::span(range);
};

/// The header of each tensor type specialises this with `static NumberArray elements(T&)`.
template <class T>
struct TensorTraits {};

template <class T>
concept TensorLike = requires {
  &TensorTraits<std::remove_cvref_t<T>>::elements;
};

template <class T>
concept ArrayOrTensor = Contiguous<T> || TensorLike<T>;

template <class Range>
using ElementOf = typename decltype(std::span(std::declval<Range&>()))::element_type;

template <class Range>
std::span<std::byte> writable_bytes(Range& range) {
  static_assert(!std::is_const_v<ElementOf<Range>>,
                "rollcall: a collective writes to its array, which is const");
  static_assert(std::is_trivially_copyable_v<ElementOf<Range>>,
                "rollcall: the elements are not plain values; use broadcast or all_gather");
  return std::as_writable_bytes(std::span(range));
}

template <ArrayOrTensor T>
NumberArray numbers_in(T& data) {
  if constexpr (TensorLike<T>) {
    static_assert(std::is_invocable_v<decltype(&TensorTraits<std::remove_cv_t<T>>::elements), T&>,
                  "rollcall: a collective writes to its tensor, which is const");
    return TensorTraits<std::remove_cv_t<T>>::elements(data);
  } else {
    return {writable_bytes(data), number_type<ElementOf<T>>()};
  }
}

}  // namespace rollcall::detail
