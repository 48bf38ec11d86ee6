#pragma once

#include <rollcall/detail/collective_array.h>
#include <rollcall/detail/scalar_codecs.h>

#include <bit>
#include <cstdint>
#include <string>
#include <type_traits>

// The two floating-point types of 16 bits, which C++20 lacks. They only store a value: compute with floats.
// A conversion from float rounds to the nearest value, and ties to the even one.
namespace rollcall {
namespace detail {

/// `condition ? yes : no` without a branch, which lets compilers vectorise loops of conversions.
constexpr std::uint32_t select_bits(bool condition, std::uint32_t yes, std::uint32_t no) {
  return no ^ ((yes ^ no) & (0U - static_cast<std::uint32_t>(condition)));
}

}  // namespace detail

/// IEEE 754 half precision: 5 bits of exponent and 10 of fraction. It reaches 65,504.
struct Float16 {
  Float16() = default;

  constexpr explicit Float16(float value) {
    const auto whole = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = whole & 0x7fffffff;
    const auto order = static_cast<std::int32_t>(magnitude);
    const std::uint32_t normal = (magnitude - kExponentShift + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // The last bit of 0.5F is worth the smallest Float16, so this addition does the rounding.
    const std::uint32_t tiny =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    std::uint32_t result = detail::select_bits(order < 0x38800000, tiny, normal);
    result = detail::select_bits(order >= 0x47800000, kInfinity, result);
    result = detail::select_bits(order > 0x7f800000, kNan, result);
    bits = static_cast<std::uint16_t>(result | (whole >> 16 & 0x8000));
  }

  constexpr operator float() const {
    const std::int32_t magnitude = bits & 0x7fff;
    const std::uint32_t shifted = static_cast<std::uint32_t>(magnitude) << 13;
    const auto tiny = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    std::uint32_t result = detail::select_bits(magnitude < 0x400, tiny, shifted + kExponentShift);
    result = detail::select_bits(magnitude >= kInfinity, shifted | 0x7f800000, result);
    return std::bit_cast<float>(result | (bits & 0x8000U) << 16);
  }

  std::uint16_t bits;

 private:
  static constexpr std::uint32_t kExponentShift = (127 - 15) << 23;  // The difference of the two biases.
  static constexpr std::uint16_t kInfinity = 0x7c00, kNan = 0x7e00;
};

/// bfloat16: the upper half of a float, with all its range and 7 bits of fraction.
struct BFloat16 {
  BFloat16() = default;

  constexpr explicit BFloat16(float value) {
    const auto whole = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = static_cast<std::int32_t>(whole & 0x7fffffff) > 0x7f800000;
    const std::uint32_t rounded = whole + 0x7fff + (whole >> 16 & 1);
    bits = static_cast<std::uint16_t>(detail::select_bits(is_nan, whole | 0x400000, rounded) >> 16);
  }

  constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  std::uint16_t bits;
};

namespace detail {

template <>
constexpr NumberType number_type<Float16>() {
  return {NumberType::Kind::floating, 2};
}

template <>
constexpr NumberType number_type<BFloat16>() {
  return {NumberType::Kind::brain_floating, 2};
}

}  // namespace detail

template <class Half>
requires std::is_same_v<Half, Float16> || std::is_same_v<Half, BFloat16>
struct Codec<Half> : detail::BuiltInCodec<> {
  static std::string describe() { return std::is_same_v<Half, Float16> ? "f16" : "bf16"; }
  static void encode(Writer& out, Half value) { out.write(value.bits); }
  static Half decode(Reader& in) { return std::bit_cast<Half>(in.read<std::uint16_t>()); }
};

}  // namespace rollcall
