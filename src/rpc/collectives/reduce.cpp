#include "rpc/collectives/reduce.h"

#include <rollcall/float16.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "base/text.h"

namespace rollcall::detail {
namespace {

// Calls `action` with a value of the type.
template <class Action>
void with_number_type(NumberType type, Action action) {
  const auto either_sign = [&]<class Signed>(Signed zero) {
    type.kind == NumberType::Kind::signed_integer ? action(zero) : action(std::make_unsigned_t<Signed>());
  };
  if (type.kind == NumberType::Kind::floating) return type.size == sizeof(float) ? action(0.0F) : action(0.0);
  switch (type.size) {
    case 1:  // NOLINT(bugprone-branch-clone): the branches differ in their types.
      return either_sign(std::int8_t());
    case 2:
      return either_sign(std::int16_t());
    case 4:
      return either_sign(std::int32_t());
    default:
      return either_sign(std::int64_t());
  }
}

// Replaces each element of `into` with apply(it, the element of `from`). The inner loop has a fixed length,
// which lets compilers vectorise it at -O2 too.
template <class To, class From, class Operator>
void apply_to_each(To* __restrict into, const From* __restrict from, std::size_t count, Operator apply) {
  constexpr std::size_t kBlock = 64 / sizeof(To);
  for (; count >= kBlock; count -= kBlock, into += kBlock, from += kBlock) {
    for (std::size_t i = 0; i < kBlock; ++i) into[i] = static_cast<To>(apply(into[i], from[i]));
  }
  for (std::size_t i = 0; i < count; ++i) into[i] = static_cast<To>(apply(into[i], from[i]));
}

template <class To, class From, class Operator>
void apply_to_each(std::span<std::byte> into, const std::byte* from, Operator apply) {
  apply_to_each(reinterpret_cast<To*>(into.data()), reinterpret_cast<const From*>(from),
                into.size() / sizeof(To), apply);
}

template <class T, class Divisor>
void divide_each(T* values, std::size_t count, Divisor divisor) {
  constexpr std::size_t kBlock = 64 / sizeof(T);
  for (; count >= kBlock; count -= kBlock, values += kBlock) {
    for (std::size_t i = 0; i < kBlock; ++i) values[i] = static_cast<T>(values[i] / divisor);
  }
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<T>(values[i] / divisor);
}

// Converts between floats and the bits of a 16-bit type. Compilers vectorise those, but not structs.
template <class Half>
void widen(const std::byte* halves, std::span<std::byte> floats) {
  apply_to_each<float, std::uint16_t>(
      floats, halves, [](const float&, std::uint16_t bits) -> float { return std::bit_cast<Half>(bits); });
}

template <class Half>
void narrow(const std::byte* floats, std::span<std::byte> halves) {
  apply_to_each<std::uint16_t, float>(halves, floats,
                                      [](const std::uint16_t&, float value) { return Half(value).bits; });
}

// The same value in a type whose arithmetic cannot overflow.
template <class T>
auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(value) + 0U;
  } else {
    return value;
  }
}

}  // namespace

std::string describe_number(NumberType type) {
  constexpr std::array kPrefixes{"f", "i", "u", "bf", "c"};
  if (type.kind == NumberType::Kind::boolean) return "bool";
  return concat(kPrefixes.at(static_cast<std::size_t>(type.kind)), 8 * type.size);
}

std::optional<Error> Reduction::find_fault() const {
  const auto fault = [](const std::string& text) { return Error(ErrorCode::invalid_argument, text); };
  if (op < ReduceOp::sum || op > ReduceOp::mean)
    return fault(concat(static_cast<int>(op), " is not a ReduceOp"));
  if (type.kind == NumberType::Kind::boolean)
    return fault("booleans cannot be reduced; use u8 with min or max");
  if (type.kind == NumberType::Kind::complex && op != ReduceOp::sum && op != ReduceOp::mean)
    return fault("of complex numbers, only the sum and the mean can be taken");
  return std::nullopt;
}

std::string Reduction::describe(std::size_t bytes) const {
  constexpr std::array kNames{"sum", "product", "min", "max", "mean"};
  return concat("the ", kNames.at(static_cast<std::size_t>(op)), " of ", bytes / type.size, ' ',
                describe_number(type));
}

NumberType Reduction::partial_type() const {
  if (widens()) return number_type<float>();
  return type.kind == NumberType::Kind::complex ? NumberType{NumberType::Kind::floating, type.size / 2}
                                                : type;
}

Buffer<std::byte> Reduction::to_partial(std::span<const std::byte> elements) const {
  if (!widens()) return Buffer<std::byte>::copy_of(elements);
  Buffer<std::byte> partial(partial_size(elements.size()));
  (type.kind == NumberType::Kind::floating ? widen<Float16> : widen<BFloat16>)(elements.data(), partial);
  return partial;
}

void Reduction::from_partial(const std::byte* partial, std::span<std::byte> elements) const {
  if (widens()) {
    (type.kind == NumberType::Kind::floating ? narrow<Float16> : narrow<BFloat16>)(partial, elements);
  } else {
    std::copy_n(partial, elements.size(), elements.begin());
  }
}

void Reduction::combine(std::span<std::byte> into, const std::byte* from) const {
  with_number_type(partial_type(), [&]<class T>(T) {
    // The first choice is made by a comparison that a NaN fails, so that the second needs no branch.
    const auto unless_nan = [](T b, T chosen) { return std::isnan(b) ? b : chosen; };
    switch (op) {
      case ReduceOp::product:
        return apply_to_each<T, T>(into, from, [](T a, T b) { return wrapping(a) * wrapping(b); });
      case ReduceOp::min:
        return apply_to_each<T, T>(into, from, [=](T a, T b) { return unless_nan(b, b < a ? b : a); });
      case ReduceOp::max:
        return apply_to_each<T, T>(into, from, [=](T a, T b) { return unless_nan(b, b > a ? b : a); });
      default:
        return apply_to_each<T, T>(into, from, [](T a, T b) { return wrapping(a) + wrapping(b); });
    }
  });
}

void Reduction::finish(std::span<std::byte> total, int members) const {
  if (op != ReduceOp::mean) return;
  with_number_type(partial_type(), [&]<class T>(T) {
    const auto divisor = static_cast<std::common_type_t<T, int>>(members);
    divide_each(reinterpret_cast<T*>(total.data()), total.size() / sizeof(T), divisor);
  });
}

}  // namespace rollcall::detail
