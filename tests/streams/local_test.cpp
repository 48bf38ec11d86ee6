// Generators and channels that are read in their own process, outside any job.
#include "streams/producers.h"

namespace rollcall::test {
namespace {

static_assert(std::ranges::input_range<Stream<int>>);

TEST(ALocalGenerator, RunsOnlyAsFarAsItIsRead) {
  Progress progress;
  Stream<int> stream = progress.generate();
  EXPECT_FALSE(progress.started.is_set());
  EXPECT_EQ(stream.next().get(), 0);
  EXPECT_EQ(*stream.begin(), 1);
  EXPECT_EQ(progress.produced, 2);
  stream = {};
  EXPECT_TRUE(progress.destroyed.is_set());
  EXPECT_ERROR(stream.next(), invalid_argument, "this Stream is empty");
}

TEST(ALocalGenerator, StaysEndedOrFailed) {
  const Stream<int> ended = count(3);
  EXPECT_EQ(read_all(ended), first_numbers(3));
  ended.cancel();
  EXPECT_EQ(ended.next().get(), std::nullopt);

  const Stream<int> failing = []() -> Stream<int> {
    co_yield 0;
    throw std::out_of_range("no more");
  }();
  std::vector<int> items;
  EXPECT_THROW(read_into(items, failing), std::out_of_range);
  EXPECT_THROW(failing.next().get(), std::out_of_range);
  EXPECT_EQ(items, first_numbers(1));
}

Stream<int> yield_when_done(Future<int> future) { co_yield co_await future; }

TEST(ALocalGenerator, MayAwait) {
  const Promise<int> promise;
  const Future<long> sum = sum_of(yield_when_done(promise.future()));
  EXPECT_FALSE(sum.ready());
  promise.set_value(5);
  EXPECT_EQ(sum.get(), 5);
}

TEST(AChannel, GivesItemsToPendingReadsInOrderAndSkipsAbandonedOnes) {
  const Channel<int> channel;
  const Stream<int> stream = channel.stream();
  EXPECT_ERROR(channel.stream(), invalid_argument, "one consumer");
  const auto first = stream.next();
  EXPECT_FALSE(stream.next().wait_for(1ms));
  const auto cancelled = stream.next();
  cancelled.cancel();
  const auto second = stream.next();
  for (const int item : {0, 1, 2}) EXPECT_TRUE(channel.push(item));
  channel.close();
  EXPECT_EQ(read_all(stream), std::vector{2});
  EXPECT_EQ(first.get(), 0);
  EXPECT_EQ(second.get(), 1);
  EXPECT_ERROR(channel.push(3), invalid_argument, "after close()");
}

TEST(AChannel, ThatIsDroppedDoesNotLookFinished) {
  Stream<int> stream;
  {
    const Channel<int> channel;
    stream = channel.stream();
    channel.push(0);
    EXPECT_ERROR(channel.fail(nullptr), invalid_argument, "no exception");
  }
  EXPECT_EQ(stream.next().get(), 0);
  EXPECT_ERROR(stream.next().get(), cancelled, "dropped without close()");
}

TEST(AChannel, LosesOnlyTheItemThatCannotBeEncoded) {
  const Channel<Touchy> channel;
  const Stream<Touchy> stream = channel.stream();
  EXPECT_THROW(channel.push({-1}), std::domain_error);
  channel.push({1});
  EXPECT_THROW(channel.push({-2}), std::domain_error);
  const std::jthread pusher([&] {
    for (const int value : {2, 13}) channel.push({value});
  });
  EXPECT_EQ(stream.begin()->value, 1);
  EXPECT_EQ(stream.begin()->value, 2);
  EXPECT_ERROR(stream.begin(), invalid_argument, "unlucky");
  EXPECT_FALSE(channel.push({3}));
}

TEST(AChannel, AlignsAnArrayThatFollowsALargeOne) {
  const Channel<std::pair<std::string, Buffer<double>>> channel;
  const auto stream = channel.stream();
  channel.push({std::string(70'001, 'x'), Buffer<double>::copy_of(std::vector(3, 1.5))});
  const Buffer<double> numbers = stream.begin()->second;
  EXPECT_EQ(std::vector(numbers.begin(), numbers.end()), std::vector(3, 1.5));
}

TEST(AChannel, FailsAPendingReadWhenTheLastHandleIsDropped) {
  const Channel<int> channel;
  const auto pending = channel.stream().next();
  EXPECT_ERROR(pending.get(), cancelled, "last handle");
  EXPECT_FALSE(channel.push(1));
}

}  // namespace
}  // namespace rollcall::test
