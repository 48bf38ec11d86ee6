#include <rollcall/capnp.h>

#include <random>

#include "schema/note.capnp.h"
#include "support/errors.h"
#include "support/job.h"
#include "support/sample_types.h"

namespace geometry {
struct Point {
  double x = 0;
  double y = 0;
};
}  // namespace geometry
ROLLCALL_FIELDS(geometry::Point, x, y);

namespace rollcall::test {

// Has no default constructor, and its codec writes a temporary that is large enough to be borrowed.
struct Repeated {
  explicit Repeated(std::size_t times) : count(times) {}
  std::size_t count;
};

}  // namespace rollcall::test

template <>
struct rollcall::Codec<rollcall::test::Repeated> {
  static std::string describe() { return "repeated"; }
  static void encode(Writer& out, const test::Repeated& value) { out.write(std::string(value.count, 'r')); }
  static test::Repeated decode(Reader& in) {
    return test::Repeated(std::ranges::count(in.read<std::string_view>(), 'r'));
  }
};

namespace rollcall::test {
namespace {

using namespace std::string_literals;

Everything random_everything(unsigned seed) {
  std::mt19937_64 random(seed);
  const auto few = [&] { return random() % 4; };
  const auto text = [&] {
    return std::string(random() % 20 == 0 ? 70'000 : few(), static_cast<char>(random()));
  };
  Everything value;
  value.flag = few() == 0;
  value.colour = few() == 0 ? Colour::red : Colour::green;
  value.words = {text(), text()};
  value.numbers.assign(random() % 10 == 0 ? 10'000 : few(), static_cast<double>(random()) / 7);
  for (auto& element : value.triple) element = static_cast<std::int16_t>(random());
  for (auto left = few(); left > 0; --left) {
    value.flags.push_back(few() < 2);
    value.map[text()] = few() == 0 ? std::nullopt : std::optional<std::int64_t>(random());
    value.hashed[static_cast<int>(random())].assign(few(), static_cast<std::byte>(random()));
    value.set.insert(static_cast<std::uint16_t>(random()));
    value.tree = {text(), std::vector(few(), value.tree)};
  }
  if (few() != 0) value.choice = 'c';
  if (few() < 2) value.choice = std::pair(0.5F, text());
  value.tuple = {std::chrono::milliseconds(random()), {text(), 3, "::1", 80}};
  return value;
}

template <class Result, class... Parameters>
std::string signature() {
  return detail::signature_of<Result, Parameters...>().text;
}

TEST(Codec, SeededValuesSurviveARoundTripAndNoPrefixOfThemDoes) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const Everything value = random_everything(seed);
    const std::string bytes = encoded(value);
    ASSERT_TRUE(decoded<Everything>(bytes) == value) << "seed " << seed;
    EXPECT_ERROR(decoded<Everything>(bytes.substr(0, seed * 7919 % bytes.size())), invalid_argument);
  }
}

// Other releases, and clients in other languages, rely on these bytes and these words.
TEST(Codec, BytesAreAsDocumented) {
  EXPECT_EQ(encoded(std::tuple<bool, std::int16_t>{true, -2}), "\x01\xfe\xff");
  EXPECT_EQ(encoded("hi"s), "\2\0\0\0\0\0\0\0hi"s);
  EXPECT_EQ(encoded(std::pair<char, std::vector<float>>{'c', {1}}), "c\1\0\0\0\0\0\0\0\0\0\0\0\0\x80\x3f"s);
  EXPECT_EQ(encoded(std::optional<std::uint8_t>(7)) + encoded(std::optional<int>()), "\1\7\0"s);
  EXPECT_EQ(encoded(std::variant<int, char>('x')), "\1\0\0\0x"s);
  EXPECT_EQ(detail::hash_text("a"), 0xaf63dc4c8601ec8cU);
}

TEST(Codec, SignaturesAreAsDocumented) {
  EXPECT_EQ((signature<void, long long, const std::string&, std::string_view>()), "(i64,str,str)->void");
  EXPECT_EQ((signature<Buffer<float>, std::span<const float>, std::vector<float>>()),
            "(list<f32>,list<f32>)->list<f32>");
  EXPECT_EQ(signature<Everything>(),
            "()->{flag:bool,colour:enum<u8>,numbers:list<f64>,flags:list<bool>,triple:array<i16,3>,"
            "words:array<str,2>,map:map<str,optional<i64>>,hashed:map<i32,list<u8>>,set:set<u16>,"
            "choice:variant<void,char,tuple<f32,str>>,"
            "tuple:tuple<duration<i64,1,1000>,{name:str,rank:i32,ip:str,port:i32}>,tree:{label:str,children:"
            "list<^1>}}");
}

TEST(Codec, RefusesBytesThatAreNoValue) {
  EXPECT_ERROR(decoded<bool>("\2"), invalid_argument, "bool");
  EXPECT_ERROR(decoded<char>("ab"), invalid_argument, "left over");
  EXPECT_ERROR(decoded<std::vector<double>>("\xff\xff\xff\xff\xff\xff\xff\xff"), invalid_argument, "longer");
  EXPECT_ERROR((decoded<std::variant<char, bool>>("\2\0\0\0x"s)), invalid_argument, "variant");
  std::string endless;
  for (int depth = 0; depth < 100'000; ++depth) endless += "\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0"s;
  EXPECT_ERROR(decoded<Tree>(endless), invalid_argument, "nests");
}

class Types : public testing::Test {
 protected:
  Types() { job_.join(); }

  template <class Signature, class Handler, class... Arguments>
  auto call(Handler handler, const Arguments&... arguments) {
    const Function<Signature> function("f");
    job_[1].unserve(function);
    job_[1].serve(function, std::move(handler));
    return job_[0].rpc_sync(1, function, arguments...);
  }

  LocalJob job_{2};
};

TEST_F(Types, EveryBuiltInOneCrossesACall) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Everything value = random_everything(seed);
    ASSERT_TRUE(call<Everything(const Everything&)>([](const Everything& same) { return same; }, value) ==
                value);
  }
}

TEST_F(Types, ViewsAreAlignedWhereverTheyLie) {
  const auto sum = [](char, std::span<const long double> values, std::string_view text) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(values.data()) % alignof(long double), 0U);
    return static_cast<double>(values.back()) + static_cast<double>(text.size());
  };
  for (const std::size_t count : {1, 100, 10'000}) {
    EXPECT_EQ(call<double(char, std::span<const long double>, std::string_view)>(
                  sum, 'c', std::vector<long double>(count, 0.5), "four"),
              4.5);
  }
}

TEST_F(Types, StructsAndCustomCodecsWorkInsideContainers) {
  const auto last_y = [owned = std::make_unique<int>(1)](std::span<const geometry::Point> points) {
    return points.back().y + *owned;
  };
  EXPECT_EQ(call<double(std::span<const geometry::Point>)>(std::cref(last_y),
                                                           std::vector<geometry::Point>{{1, 2}, {3, 4}}),
            5);
  using Pair = std::array<Repeated, 2>;
  const Pair swapped = call<Pair(Pair)>(
      [](Pair pair) {
        return Pair{pair[1], pair[0]};
      },
      Pair{Repeated(100'000), Repeated(200'000)});
  EXPECT_EQ(swapped[0].count, 200'000U);
  EXPECT_EQ(swapped[1].count, 100'000U);
}

TEST_F(Types, ABufferSharesItsMemoryAndOutlivesTheJob) {
  auto owner = std::make_shared<std::vector<float>>(100'000, 2.5F);
  const std::weak_ptr<void> watched = owner;
  Buffer<float> kept;
  {
    const auto adopted = Buffer<float>::adopt(*owner, owner);
    EXPECT_EQ(std::span<const float>(adopted).data(), owner->data());
    owner.reset();
    call<void(Buffer<float>)>([&](Buffer<float> received) { kept = std::move(received); }, adopted);
  }
  job_.shutdown();
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(std::ranges::count(kept, 2.5F), 100'000);
}

TEST_F(Types, ACapnProtoStructCrossesACall) {
  Message<Note> note;
  note.builder().setTitle("hello");
  note.builder().initScores(50'000).set(49'999, 1.5F);
  const Message<Note> answer = call<Message<Note>(Message<Note>)>(
      [](Message<Note> received) {
        received.builder().setTitle("again");
        return received;
      },
      note);
  EXPECT_EQ(answer.reader().getTitle(), "again");
  EXPECT_EQ(answer.reader().getScores()[49'999], 1.5F);
  EXPECT_ERROR(decoded<Message<Note>>(encoded(std::vector<std::uint64_t>{~0ULL >> 60, 1})), invalid_argument);
}

TEST_F(Types, ACapnProtoStructMayNestUpToTheStatedLimit) {
  const auto nested = [](int depth) {
    Message<Note> note;
    Note::Builder level = note.builder();
    for (int i = 1; i < depth; ++i) level = level.initReply();
    return note;
  };
  const auto depth_of = [](const Message<Note>& note) {
    int depth = 1;
    for (Note::Reader level = note.reader(); level.hasReply(); level = level.getReply()) ++depth;
    return depth;
  };
  EXPECT_EQ(call<int(Message<Note>)>(depth_of, nested(kMaxMessageDepth)), kMaxMessageDepth);
  EXPECT_ERROR(decoded<Message<Note>>(encoded(nested(kMaxMessageDepth + 1))), invalid_argument, "nested");
}

}  // namespace
}  // namespace rollcall::test
