// How streams end early: by their consumer's will, a broken connection, shutdown() or leave().
#include "streams/producers.h"
#include "support/connections.h"

namespace rollcall::test {
namespace {

using AStreamsProducer = OverATransport;
INSTANTIATE_TEST_SUITE_P(Over, AStreamsProducer, every_transport(), name_of_transport);

TEST_P(AStreamsProducer, StopsIfNobodyTakesTheResult) {
  LocalJob& job = start(2);
  Progress progress;
  job[1].serve(kNumbers, [&] { return progress.generate(); });
  {
    const Future<Stream<int>> opened = job[0].rpc_async(1, kNumbers);
    progress.started.wait();
  }
  progress.destroyed.wait();
}

TEST_P(AStreamsProducer, StopsIfTheOpeningIsCancelled) {
  LocalJob& job = start(2);
  const Channel<int> channel;
  Event entered;
  job[1].serve(kNumbers, [&] {
    entered.set();
    release.wait();
    return channel.stream();
  });
  const Future<Stream<int>> opened = job[0].rpc_async(1, kNumbers);
  entered.wait();
  opened.cancel();
  release.set();
  while (channel.push(0)) {
  }
  EXPECT_TRUE(comes_true([&] { return job[0].stats().open_streams + job[1].stats().open_streams == 0; }));
}

TEST_P(AStreamsProducer, StopsThroughARelayThatWaitsForIt) {
  LocalJob& job = start(3);
  const Channel<int> channel;
  std::optional<CallContext> call;
  job[2].serve(kNumbers, [&] {
    call = this_call();
    return channel.stream();
  });
  job[1].serve(kNumbers, []() -> Stream<int> {
    const Stream<int> inner = rpc_sync(2, kNumbers);
    for (;;) {
      const Future<std::optional<int>> next = inner.next();
      const std::optional<int> item = co_await next;
      co_yield item.value_or(-1) + 1;
    }
  });
  const Stream<int> stream = job[0].rpc_sync(1, kNumbers);
  channel.push(4);
  EXPECT_EQ(stream.next().get(), 5);
  const auto pending = stream.next();
  EXPECT_FALSE(call.value().cancelled());
  stream.cancel();
  EXPECT_ERROR(pending.get(), cancelled);
  EXPECT_TRUE(comes_true([&] { return call.value().cancelled(); }));
}

TEST_P(AStreamsProducer, StopsThroughARelayThatBlocksInAGeneratorOfItsOwn) {
  LocalJob& job = start(3);
  const Channel<int> channel;
  job[2].serve(kNumbers, [&] { return channel.stream(); });
  job[1].serve(kNumbers, []() -> Stream<int> {
    const auto relay = []() -> Stream<int> {
      for (const int item : rpc_sync(2, kNumbers)) co_yield item;
    };
    for (const int item : relay()) co_yield item;
  });
  const Stream<int> stream = job[0].rpc_sync(1, kNumbers);
  channel.push(4);
  EXPECT_EQ(stream.next().get(), 4);
  EXPECT_TRUE(comes_true([&] { return !job[1].stats().waits.empty(); }));
  stream.cancel();
  EXPECT_TRUE(comes_true([&] { return job[2].stats().open_streams == 0; }));
}

TEST_P(AStreamsProducer, OutlivesAGeneratorThatUsesItsVariables) {
  LocalJob& job = start(2);
  const Promise<int> later;
  Progress progress;
  job[1].serve(kNumbers, [&]() -> Stream<int> {
    const auto inner = [](const Future<int>& future) -> Stream<int> { co_yield co_await future; };
    const Future<int> lent = later.future();
    const Stream<int> witness = progress.generate();
    const Stream<int> borrower = inner(lent);
    const Future<std::optional<int>> next = borrower.next();
    witness.begin();
    co_await next;
  });
  const Stream<int> stream = job[0].rpc_sync(1, kNumbers);
  progress.started.wait();
  stream.cancel();
  EXPECT_TRUE(comes_true([&] { return job[1].stats().open_streams == 0; }));
  EXPECT_EQ(read_all(job[0].rpc_sync(1, count, 3000)).size(), 3000U);
  EXPECT_FALSE(progress.destroyed.is_set());
  later.set_value(1);
  progress.destroyed.wait();
}

TEST(AStreamsConnection, FailsItAfterAWholeRunOfItemsWhenItBreaks) {
  Progress progress;
  LocalJob job(2, [](Options& options) { options.transport = "tcp"; });
  job[1].serve(kNumbers, [&] { return progress.generate(); });
  job.join();
  const Stream<int> stream = job[0].rpc_sync(1, kNumbers);
  std::vector<int> items{*stream.begin()};
  ASSERT_GT(reset_connections_to(job[1].get_current_worker_info().port), 0);
  progress.destroyed.wait();
  EXPECT_ERROR(read_into(items, stream), unavailable, "the stream of 'numbers'");
  EXPECT_EQ(items, first_numbers(items.size()));
  EXPECT_EQ(read_all(job[0].rpc_sync(1, count, 3)), first_numbers(3));
}

class Shutdown : public testing::Test {
 protected:
  // A stream that shutdown() would wait for until the peer timeout makes the test run out of time.
  explicit Shutdown(Duration peer_timeout = 1h)
      : job(2, [=](Options& options) { options.peer_timeout = peer_timeout; }) {
    job[1].serve(kNumbers, [this] { return channel.stream(); });
    job[1].serve(kAct, [this] {
      while (channel.push(0)) {
      }
    });
    job.join();
  }

  // Ends the channel only once the job is draining, and has checked its streams a few times.
  void shut_down_and_then_produce() {
    auto ending = std::async(std::launch::async, [this] { job.shutdown(); });
    const auto is_draining = [this] {
      return fails_with([this] { job[0].rpc_sync(0, count, 0); }, ErrorCode::not_initialized);
    };
    EXPECT_TRUE(comes_true([&] { return static_cast<bool>(is_draining()); }));
    EXPECT_EQ(ending.wait_for(100ms), std::future_status::timeout);
    for (int i = 0; i < 5000; ++i) ASSERT_TRUE(channel.push(1));
    channel.close();
    ending.get();
  }

  Channel<int> channel;
  LocalJob job;
};

TEST_F(Shutdown, CancelsAStreamThatTheApplicationHasKept) {
  const Stream<int> stream = job[0].rpc_sync(1, kNumbers);
  const Future<void> pushing = job[0].rpc_async(1, kAct);
  stream.next().get();
  job.shutdown();
  EXPECT_TRUE(pushing.ready());
  EXPECT_ERROR(read_all(stream), cancelled, "shutting down");
}

TEST_F(Shutdown, CancelsAStreamThatAThreadWaitsFor) {
  const Stream<int> stream = job[0].rpc_sync(1, kNumbers);
  const std::jthread reader([&] { EXPECT_ERROR(read_all(stream), cancelled, "shutting down"); });
  EXPECT_TRUE(comes_true([this] { return !job[0].stats().waits.empty(); }));
  job.shutdown();
}

TEST_F(Shutdown, CancelsAStreamThatAFinishedHandlerHasKept) {
  Stream<int> kept;
  job[0].serve(kAsk, [&] { return (kept = rpc_sync(1, kNumbers)).next().get().value_or(-1); });
  channel.push(3);
  EXPECT_EQ(job[1].rpc_sync(0, kAsk), 3);
  job.shutdown();
  EXPECT_FALSE(channel.push(4));
}

TEST_F(Shutdown, WaitsForAHandlerThatReads) {
  job[0].serve(kAsk, [] { return static_cast<int>(read_all(rpc_sync(1, kNumbers)).size()); });
  const Future<int> items = job[1].rpc_async(0, kAsk);
  shut_down_and_then_produce();
  EXPECT_EQ(items.get(), 5000);
}

TEST_F(Shutdown, WaitsForACoroutineThatReads) {
  const Future<long> sum = sum_of(job[0].rpc_sync(1, kNumbers));
  shut_down_and_then_produce();
  EXPECT_EQ(sum.get(), 5000);
}

TEST_F(Shutdown, DestroysAGeneratorThatAwaitsForEver) {
  constexpr Function<Stream<int>()> kStuck{"stuck"};
  Progress progress;
  job[1].serve(kStuck, [&]() -> Stream<int> {
    const Stream<int> inner = progress.generate();
    co_yield *inner.begin();
    const Promise<void> never;
    const Future<void> future = never.future();
    co_await future;
  });
  const Stream<int> stream = job[0].rpc_sync(1, kStuck);
  EXPECT_EQ(stream.next().get(), 0);
  job.shutdown();
  EXPECT_TRUE(progress.destroyed.is_set());
}

struct ImpatientShutdown : Shutdown {
  ImpatientShutdown() : Shutdown(3s) {}
};

TEST_F(ImpatientShutdown, CancelsAStreamThatAContinuationHasLeftWhileOtherWorkWaitsOnIt) {
  const Stream<int> kept =
      job[0].rpc_async(1, kNumbers).then([](Stream<int> stream) { return stream; }).get();
  const Future<void> pushing = job[0].rpc_async(1, kAct);
  job.shutdown();
  EXPECT_TRUE(pushing.ready());
}

TEST_F(ImpatientShutdown, GivesUpOnACancelledHandlerThatHasAStream) {
  const Promise<void> never;
  Event has_read;
  job[0].serve(kAct, [&]() -> Future<void> {
    const Stream<int> stream = rpc_sync(1, kNumbers);
    stream.begin();
    has_read.set();
    const Future<void> future = never.future();
    co_await future;
  });
  channel.push(1);
  const Future<void> call = job[1].rpc_async(0, kAct);
  has_read.wait();
  call.cancel();
  job.shutdown();
  EXPECT_FALSE(channel.push(2));
}

TEST(Leave, DeliversWhatWasProducedAndThenSaysThatTheWorkerHasLeft) {
  constexpr Function<Stream<int>(int)> kChannel{"channel"};
  const std::array<Channel<int>, 2> channels;
  LocalJob job(2, [](Options& options) { options.elastic = true; });
  job[1].serve(kChannel, [&](int index) { return channels.at(index).stream(); });
  job.join();
  const std::array streams{job[0].rpc_sync(1, kChannel, 0), job[0].rpc_sync(1, kChannel, 1)};
  for (const Channel<int>& channel : channels) {
    for (const int item : first_numbers(1024)) channel.push(item);
  }
  channels[0].close();
  const std::jthread leaving([&] { job[1].leave(); });
  EXPECT_FALSE(channels[1].push(-1));
  EXPECT_EQ(read_all(streams[0]), first_numbers(1024));
  std::vector<int> items;
  EXPECT_ERROR(read_into(items, streams[1]), worker_lost, "has left");
  EXPECT_EQ(items, first_numbers(1024));
}

}  // namespace
}  // namespace rollcall::test
