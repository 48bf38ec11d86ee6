// Calls and handlers with run-time types, against typed ones.
#include <gmock/gmock.h>
#include <rollcall/dynamic.h>
#include <rollcall/stream.h>

#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {
namespace {

using dynamic::FunctionType;
using dynamic::Invocation;
using dynamic::Value;
using Listed = std::pair<std::string, std::string>;

std::int64_t integer_in(const Value& value) { return std::get<std::int64_t>(value.data); }

template <class T>
Future<T> ready_with(T value) {
  const Promise<T> promise;
  promise.set_value(std::move(value));
  return promise.future();
}

class DynamicCalls : public testing::Test {
 protected:
  DynamicCalls() { job.join(); }

  LocalJob job{2};
  const FunctionType& binary = FunctionType::parse("(i32,i32)->i32");
  const std::array<Value, 2> two_and_three{{{std::int64_t{2}}, {std::int64_t{3}}}};
};

TEST_F(DynamicCalls, ReachATypedHandlerThatTheyHaveLookedUp) {
  job[1].serve(Function<int(int, int)>("plus"), [](int a, int b) { return a + b; });
  EXPECT_THAT(dynamic::list_functions(job[0], 1, "plus"), testing::ElementsAre(Listed("plus", binary.text)));
  EXPECT_THAT(dynamic::list_functions(job[0], 1, "minus"), testing::IsEmpty());
  for (const bool wait : {true, false})
    EXPECT_EQ(integer_in(dynamic::call(job[0], 1, {"plus", binary, two_and_three, wait}).value()), 5);
  EXPECT_ERROR(dynamic::call(job[0], 1, {"plus", binary, {}}), invalid_argument,
               "'plus' takes 2 arguments, not 0");
  EXPECT_ERROR(FunctionType::parse("i32"), invalid_argument, "not a signature");
}

TEST_F(DynamicCalls, HaveAHandlerWithTwoSignatures) {
  dynamic::serve(job[1],
                 {"twice", &FunctionType::parse("(i32)->i8"), &FunctionType::parse("(any)->any"),
                  [](Invocation& call) { return ready_with(Value{2 * integer_in(call.arguments[0])}); }});
  constexpr Function<std::int8_t(int)> kTyped{"twice"};
  EXPECT_EQ(job[0].rpc_sync(1, kTyped, 4), 8);
  EXPECT_EQ(integer_in(job[0].rpc_sync(1, Function<Value(Value)>("twice"), {std::int64_t{400}})), 800);
  EXPECT_ERROR(job[0].rpc_sync(1, kTyped, 400), remote_exception,
               "its result: 800 is out of the range of i8");
  EXPECT_ERROR(job[0].rpc_sync(1, Function<void()>("twice")), signature_mismatch, "(i32)->i8");
  dynamic::unserve(job[1], "twice");
  EXPECT_ERROR(job[0].rpc_sync(1, kTyped, 4), unknown_function);
}

TEST_F(DynamicCalls, CarryStreams) {
  const FunctionType& type = FunctionType::parse("()->stream<i16>");
  dynamic::serve(job[1], {"three", &type, nullptr, [](Invocation&) {
                            return dynamic::Producer([next = std::int64_t{0}]() mutable {
                              return ready_with(next < 3 ? std::optional(Value{next++}) : std::nullopt);
                            });
                          }});
  std::vector<int> items;
  for (const short item : job[0].rpc_sync(1, Function<Stream<short>()>("three"))) items.push_back(item);
  EXPECT_EQ(items, std::vector({0, 1, 2}));

  const dynamic::ItemReader reader = dynamic::call(job[0], 1, {"three", type, {}}).items();
  EXPECT_EQ(integer_in(reader.read().value()), 0);
  EXPECT_EQ(integer_in(reader.next().get().value()), 1);
  reader.cancel();
  EXPECT_ERROR(reader.read(), cancelled);
}

TEST_F(DynamicCalls, BuildAndUseObjects) {
  const FunctionType& constructor = FunctionType::parse("(i32,i32)->void");
  const FunctionType& getter = FunctionType::parse("()->i64");
  const dynamic::Implementation product{"Product", &constructor, nullptr, [](Invocation& call) {
                                          call.object = std::make_shared<std::int64_t>(
                                              integer_in(call.arguments[0]) * integer_in(call.arguments[1]));
                                          return Value();
                                        }};
  dynamic::register_class(product, {{"get", &getter, nullptr, [](Invocation& call) {
                                       return Value{*static_cast<std::int64_t*>(call.object.get())};
                                     }}});
  EXPECT_ERROR(dynamic::register_class(product, {}), invalid_argument, "'Product' already");
  EXPECT_THAT(dynamic::list_functions(job[0], 1),
              testing::IsSupersetOf({Listed("rollcall.object.Product.get", getter.text),
                                     Listed("rollcall.object.Product.new", constructor.text)}));
  for (const int owner : {0, 1}) {
    const dynamic::Reference object =
        dynamic::construct(job[0], owner, {"Product", constructor, two_and_three});
    EXPECT_EQ(dynamic::owner_of(object).rank, owner);
    EXPECT_EQ(integer_in(dynamic::call(object, {"get", getter, {}}).value()), 6);
    EXPECT_EQ(dynamic::local_object(object) != nullptr, owner == 0);
  }
}

TEST_F(DynamicCalls, MayBeMadeForAnOpenCallWhileTheJobDrains) {
  constexpr Function<int()> kOuter{"outer"};
  constexpr Function<int(int, int)> kPlus{"plus"};
  const Promise<CallContext> context;
  const Promise<int> result;
  job[0].serve(kPlus, [](int a, int b) { return a + b; });
  job[1].serve(kOuter, [&] { return context.set_value(this_call()), result.future(); });
  const Future<int> outer = job[0].rpc_async(1, kOuter);
  const CallContext call = context.future().wait();
  auto drained = std::async(std::launch::async, [&] { job.shutdown(); });
  while (!fails_with([&] { job[1].rpc_sync(0, kPlus, 0, 0); }, ErrorCode::not_initialized))
    std::this_thread::yield();
  result.set_value(static_cast<int>(
      integer_in(dynamic::call(job[1], 0, {"plus", binary, two_and_three, true, &call}).value())));
  drained.get();
  EXPECT_EQ(outer.get(), 5);
}

}  // namespace
}  // namespace rollcall::test
