// The two 16-bit floats, value by value, against their definitions.
#include <gtest/gtest.h>
#include <rollcall/float16.h>

#include <cmath>
#include <limits>

namespace rollcall::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class Half>
struct Format {
  static constexpr int kFractionBits = std::is_same_v<Half, Float16> ? 10 : 7;
  static constexpr int kBias = std::is_same_v<Half, Float16> ? 15 : 127;
  static constexpr int kInfinityBits = (2 * kBias + 1) << kFractionBits;

  // What bits without a sign stand for. Those of infinity give the power of two after the largest value.
  static double value_of(int bits) {
    const int exponent = bits >> kFractionBits;
    const int fraction = bits % (1 << kFractionBits) + (exponent == 0 ? 0 : 1 << kFractionBits);
    return std::ldexp(fraction, std::max(exponent, 1) - kBias - kFractionBits);
  }
};

template <class Half>
float widened(int bits) {
  return std::bit_cast<Half>(static_cast<std::uint16_t>(bits));
}

template <class Half>
class HalfFloat : public testing::Test {};
using Halves = testing::Types<Float16, BFloat16>;
TYPED_TEST_SUITE(HalfFloat, Halves, );

TYPED_TEST(HalfFloat, EveryFiniteValueConvertsExactlyBothWays) {
  for (int bits = 0; bits < Format<TypeParam>::kInfinityBits; ++bits) {
    const auto value = static_cast<float>(Format<TypeParam>::value_of(bits));
    ASSERT_EQ(widened<TypeParam>(bits), value);
    ASSERT_EQ(widened<TypeParam>(bits | 0x8000), -value);
    ASSERT_EQ(TypeParam(value).bits, bits);
    ASSERT_EQ(TypeParam(-value).bits, bits | 0x8000);
  }
}

TYPED_TEST(HalfFloat, RoundsToTheNearestAndTiesToEven) {
  for (int below = 0; below < Format<TypeParam>::kInfinityBits; ++below) {
    const auto middle =
        static_cast<float>((Format<TypeParam>::value_of(below) + Format<TypeParam>::value_of(below + 1)) / 2);
    ASSERT_EQ(TypeParam(std::nextafter(middle, 0.0F)).bits, below);
    ASSERT_EQ(TypeParam(middle).bits, below + below % 2);
    ASSERT_EQ(TypeParam(std::nextafter(middle, kInfinity)).bits, below + 1);
  }
}

TYPED_TEST(HalfFloat, KeepsInfinitiesAndNans) {
  for (const float huge : {kInfinity, std::numeric_limits<float>::max()}) {
    EXPECT_EQ(float{TypeParam(huge)}, kInfinity);
    EXPECT_EQ(float{TypeParam(-huge)}, -kInfinity);
  }
  for (const std::uint32_t nan : {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xffffffffU})
    EXPECT_TRUE(std::isnan(float{TypeParam(std::bit_cast<float>(nan))})) << nan;
  for (int bits = Format<TypeParam>::kInfinityBits + 1; bits < 0x8000; ++bits)
    ASSERT_TRUE(std::isnan(widened<TypeParam>(bits))) << bits;
}

}  // namespace
}  // namespace rollcall::test
