// Run-time types give the same bytes as compile-time ones, and say what does not fit.
#include <rollcall/value.h>

#include "support/errors.h"
#include "support/sample_types.h"

namespace rollcall::test {
namespace {

using dynamic::List;
using dynamic::Map;
using dynamic::Type;
using dynamic::Value;

Value integer(std::int64_t number) { return {number}; }
Value text(std::string letters) { return {std::move(letters)}; }

std::string written(std::string_view type, const Value& value) {
  detail::Payload payload;
  Writer out(payload, false);
  dynamic::write_value(out, Type::parse(type), value, "it");
  payload.flatten();
  return std::string(payload.text());
}

Value read_as(std::string_view type, std::string_view bytes) {
  const detail::Payload payload = detail::Payload::copy_of(bytes);
  Reader in(payload);
  return dynamic::read_value(in, Type::parse(type));
}

template <class T>
void expect_same_bytes(const T& value) {
  const Value converted = dynamic::to_value(value);
  EXPECT_EQ(written(detail::describe<T>(), converted), encoded(value)) << detail::describe<T>();
  EXPECT_EQ(written(detail::describe<T>(), decoded<Value>(encoded(converted))), encoded(value));
}

TEST(DynamicValues, GiveTheBytesOfTheirCppTypes) {
  expect_same_bytes(Everything{});
  expect_same_bytes(Everything{true,
                               Colour::green,
                               {1.5, -2},
                               {true, false},
                               {1, -2, 3},
                               {"a", "b"},
                               {{"k", 7}, {"none", {}}},
                               {{4, {std::byte{9}}}},
                               {3, 65535},
                               std::pair(0.5F, std::string("half")),
                               {std::chrono::milliseconds(250), {"w", 1, "::1", 80}},
                               {"root", {{"leaf", {}}, {"twig", {{"bud", {}}}}}}});
  expect_same_bytes(std::tuple('x', std::vector{Float16(1.5F)}, std::vector<std::chrono::seconds>(2),
                               std::vector{std::complex(1.0, 2.0)}));
}

TEST(DynamicValues, TakeATensorForAList) {
  Tensor tensor(DType::f32, {2, 2});
  std::ranges::copy(std::array{1.F, 2.F, 3.F, 4.F}, tensor.as<float>().begin());
  EXPECT_EQ(written("list<list<f32>>", {tensor}), encoded(std::vector<std::vector<float>>{{1, 2}, {3, 4}}));
  EXPECT_EQ(written("list<array<f64,2>>", {tensor}),
            encoded(std::vector<std::array<double, 2>>{{1, 2}, {3, 4}}));
  EXPECT_ERROR(written("list<f32>", {tensor}), invalid_argument,
               "at [0]: the tensor f32[2] does not fit f32");
}

TEST(DynamicValues, ChooseTheVariantOfTheirOwnKindFirst) {
  using Choice = std::variant<double, std::int8_t, std::int64_t>;
  const std::string type = detail::describe<Choice>();
  EXPECT_EQ(written(type, integer(1)), encoded(Choice(std::int8_t{1})));
  EXPECT_EQ(written(type, integer(300)), encoded(Choice(std::int64_t{300})));
  EXPECT_EQ(written("variant<str,f64>", integer(1)), encoded(std::variant<std::string, double>(1.0)));
}

TEST(DynamicValues, ThatDoNotFitSayWhereAndWhy) {
  const Value nested{Map{{{text("w"), {List{{integer(1), text("two")}}}}}}};
  EXPECT_ERROR(written("map<str,list<i32>>", nested), invalid_argument,
               "it, at ['w'][1]: a string does not fit i32");
  EXPECT_ERROR(written("{w:list<i32>}", nested), invalid_argument, "at .w[1]");
  EXPECT_ERROR(written("{v:i32}", nested), invalid_argument, "has no field 'w'");
  EXPECT_ERROR(written("{v:i32}", {Map{}}), invalid_argument, "'v' is missing");
  EXPECT_ERROR(written("u8", integer(-1)), invalid_argument, "-1 is out of the range of u8");
  EXPECT_ERROR(written("f16", {1e6}), invalid_argument, "out of the range of f16");
  EXPECT_ERROR(written("i32", {1.0}), invalid_argument, "a float does not fit i32");
  EXPECT_ERROR(written("array<i32,2>", {List{}}), invalid_argument, "0 items do not fit");
  EXPECT_ERROR(written("celsius", {1.0}), invalid_argument, "only C++ code can write the type 'celsius'");
}

TEST(DynamicValues, OfFewBytesCannotExhaustMemoryOrTheStack) {
  EXPECT_ERROR(read_as("list<void>", encoded(~std::uint64_t{0})), invalid_argument,
               "far more values than bytes");
  EXPECT_ERROR(read_as("{self:^1}", ""), invalid_argument, "nests");
  EXPECT_EQ(Type::parse("{self:^2}").parts[0].kind, Type::Kind::unknown);
  std::string lists;
  for (int i = 0; i < 2000; ++i) lists += std::string("\x09\x01\0\0\0\0\0\0\0", 9);
  EXPECT_ERROR(read_as("any", lists), invalid_argument, "nests");
}

}  // namespace
}  // namespace rollcall::test
