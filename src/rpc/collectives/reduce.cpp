#include "rpc/collectives/reduce.h"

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

// The inner loop has a fixed length, which lets compilers vectorise it at -O2 too.
template <class T, class Operator>
void combine_each(T* __restrict into, const T* __restrict from, std::size_t count, Operator apply) {
  constexpr std::size_t kBlock = 64 / sizeof(T);
  for (; count >= kBlock; count -= kBlock, into += kBlock, from += kBlock) {
    for (std::size_t i = 0; i < kBlock; ++i) into[i] = static_cast<T>(apply(into[i], from[i]));
  }
  for (std::size_t i = 0; i < count; ++i) into[i] = static_cast<T>(apply(into[i], from[i]));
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

std::string Reduction::describe(std::size_t bytes) const {
  constexpr std::array kNames{"sum", "product", "min", "max", "mean"};
  return concat("the ", kNames.at(static_cast<std::size_t>(op)), " of ", bytes / type.size, ' ',
                "fiu"[static_cast<int>(type.kind)], 8 * type.size);
}

void Reduction::combine(std::span<std::byte> into, const std::byte* from) const {
  with_number_type(type, [&]<class T>(T) {
    const auto each = [&](auto apply) {
      combine_each(reinterpret_cast<T*>(into.data()), reinterpret_cast<const T*>(from),
                   into.size() / sizeof(T), apply);
    };
    switch (op) {
      case ReduceOp::product:
        return each([](T a, T b) { return wrapping(a) * wrapping(b); });
      case ReduceOp::min:
        return each([](T a, T b) { return b < a || std::isnan(b) ? b : a; });
      case ReduceOp::max:
        return each([](T a, T b) { return b > a || std::isnan(b) ? b : a; });
      default:
        return each([](T a, T b) { return wrapping(a) + wrapping(b); });
    }
  });
}

void Reduction::finish(std::span<std::byte> total, int members) const {
  if (op != ReduceOp::mean) return;
  with_number_type(type, [&]<class T>(T) {
    const auto divisor = static_cast<std::common_type_t<T, int>>(members);
    for (T& value : std::span(reinterpret_cast<T*>(total.data()), total.size() / sizeof(T))) {
      value = static_cast<T>(value / divisor);
    }
  });
}

}  // namespace rollcall::detail
