#include "base/settings.h"

#include "base/clock.h"
#include "base/text.h"
#include "net/endpoint.h"
#include "support/errors.h"
#include "support/process.h"

namespace rollcall::detail {
namespace {

Setting typed(const char* value) { return {"NAME", value}; }

TEST(Settings, AcceptValuesAsPeopleTypeThem) {
  EXPECT_EQ(typed(" 7\r").as_integer(0, 9), 7);
  EXPECT_EQ(typed("30").as_duration().count(), 30);
  EXPECT_EQ(typed("500ms").as_duration().count(), 0.5);
  EXPECT_EQ(typed("2.5 S").as_duration().count(), 2.5);
  EXPECT_EQ(typed("10m").as_duration().count(), 600);
  EXPECT_EQ(typed("16GiB").as_size(), 16ULL << 30);
  for (const char* yes : {"True", "true", "1"}) EXPECT_TRUE(typed(yes).as_bool());
  EXPECT_FALSE(typed("False").as_bool());
}

TEST(Settings, ErrorsNameTheSettingAndItsValue) {
  EXPECT_ERROR(typed("abc").as_integer(0, 9), invalid_argument, "NAME", "abc");
  EXPECT_ERROR(typed("3x").as_integer(0, 9), invalid_argument, "3x");
  EXPECT_ERROR(typed("10").as_integer(0, 9), invalid_argument, "0 to 9");
  EXPECT_ERROR(typed("nan").as_duration(), invalid_argument, "nan");
  EXPECT_ERROR(typed("2,5").as_duration(), invalid_argument, "2,5");
  EXPECT_ERROR(typed("99999999999999G").as_size(), invalid_argument, "size");
}

TEST(Settings, AnEmptyVariableIsUnset) {
  const test::ScopedEnvironment environment({{"BLANK_SETTING", " \r"}, {"PADDED_SETTING", " x "}});
  EXPECT_FALSE(read_variable("BLANK_SETTING"));
  EXPECT_EQ(read_variable("PADDED_SETTING")->value, "x");
}

TEST(Settings, TimeoutsOfZeroOrBeyondTheClockNeverExpire) {
  for (const double seconds : {0.0, -1.0, 1e300}) EXPECT_EQ(deadline_after(Duration(seconds)), kNever);
  EXPECT_GT(timeout_until(Clock::now() - std::chrono::seconds(1)), forever);
}

TEST(Endpoints, ParseBothFamilies) {
  EXPECT_EQ(parse_endpoint(typed(" localhost:80/ ")), (Endpoint{"localhost", 80}));
  EXPECT_EQ(parse_endpoint(typed("[::1]:29500")), (Endpoint{"::1", 29500}));
  EXPECT_EQ((Endpoint{"::1", 29500}).to_string(), "[::1]:29500");
}

TEST(Endpoints, RefuseWhatIsAmbiguousOrIncomplete) {
  EXPECT_ERROR(parse_endpoint(typed("::1:29500")), invalid_argument, "[::1]:29500");
  EXPECT_ERROR(parse_endpoint(typed("host")), invalid_argument, "NAME", "no port");
  EXPECT_ERROR(parse_endpoint(typed("[::1]")), invalid_argument, "no port");
  EXPECT_ERROR(parse_endpoint(typed("host:70000")), invalid_argument, "70000");
  EXPECT_ERROR(parse_endpoint(typed(":80")), invalid_argument, "host");
}

TEST(Text, RanksAreListedAsRanges) {
  EXPECT_EQ(format_ranks({2}), "rank 2");
  EXPECT_EQ(format_ranks({1, 3, 4, 5, 9}), "ranks 1, 3-5, 9");
}

TEST(Text, ControlCharactersAndBrokenUtf8AreEscaped) {
  EXPECT_EQ(escape("a\n\x1b[0m\xff\xc2\x9b é"), "a\\x0a\\x1b[0m\\xff\\xc2\\x9b é");
  EXPECT_TRUE(is_printable("参数服务器"));
  EXPECT_FALSE(is_printable("\xed\xa0\x80"));
}

}  // namespace
}  // namespace rollcall::detail
