// Streams between workers: what arrives, and what the producer may rely on.
#include <rollcall/tensor.h>

#include "streams/producers.h"

namespace rollcall::test {

struct Deck {
  explicit Deck(int top) : top(top) { ++alive; }
  ~Deck() { --alive; }

  Stream<int> deal() const {
    for (;;) co_yield top;
  }
  int peek() const { return top; }

  const int top;
  static inline std::atomic<int> alive{0};
};

}  // namespace rollcall::test
ROLLCALL_REGISTER_CLASS(rollcall::test::Deck, rollcall::test::Deck(int), deal, peek);

namespace rollcall::test {
namespace {

using AStream = OverATransport;
INSTANTIATE_TEST_SUITE_P(Over, AStream, every_transport(), name_of_transport);

TEST_P(AStream, GivesEveryItemInOrder) {
  LocalJob& job = start(2);
  for (const int rank : {0, 1}) {
    for (const int items : {0, 1, 1024, 20'000})
      EXPECT_EQ(read_all(job[0].rpc_sync(rank, count, items)), first_numbers(items));
    EXPECT_EQ(job[0].rpc_async(rank, count, 3000).then(sum_of).get(), 2999 * 3000 / 2);
  }
  EXPECT_TRUE(comes_true([&] { return job[0].stats().open_streams + job[1].stats().open_streams == 0; }));
  EXPECT_ERROR(job[0].rpc_sync(1, Function<int(int)>("count"), 1), signature_mismatch, "(i32)->stream<i32>");
}

TEST_P(AStream, CarriesTensorsAndReferences) {
  using Item = std::tuple<char, Tensor, RRef<Deck>>;
  constexpr Function<Stream<Item>()> kItems{"items"};
  LocalJob& job = start(2);
  job[1].serve(kItems, []() -> Stream<Item> {
    for (int i = 0; i < 12; ++i) {
      Tensor tensor =
          i % 2 == 0 ? Tensor(DType::i32, {1 + i * 10'001}) : Tensor::shared(DType::i32, {i * 10'001});
      std::ranges::fill(tensor.as<int>(), i);
      const Item item('x', tensor, remote<Deck>(1, i));
      co_yield item;
    }
  });
  int expected = 0;
  for (const auto& [letter, tensor, deck] : job[0].rpc_sync(1, kItems)) {
    EXPECT_EQ(std::ranges::count(tensor.as<int>(), expected), tensor.size());
    EXPECT_EQ(deck.rpc_sync(&Deck::peek), expected++);
  }
  EXPECT_EQ(expected, 12);
  EXPECT_TRUE(comes_true([] { return Deck::alive == 0; }));
}

TEST_P(AStream, CarriesReferencesWithinAWorkerToo) {
  LocalJob& job = start(2);
  const Channel<RRef<Deck>> channel;
  for (const int owner : {1, 0, 1}) channel.push(job[0].remote<Deck>(owner, runs++));
  channel.close();
  std::vector<int> tops;
  for (const RRef<Deck>& deck : channel.stream()) tops.push_back(deck.rpc_sync(&Deck::peek));
  EXPECT_EQ(tops, first_numbers(3));
}

TEST_P(AStream, FailsAfterTheItemsBeforeTheException) {
  LocalJob& job = start(2);
  job[1].serve(kNumbers, []() -> Stream<int> {
    for (const int item : count(2000)) co_yield item;
    rpc_sync(0, kAsk);
  });
  std::vector<int> items;
  try {
    read_into(items, job[0].rpc_sync(1, kNumbers));
    ADD_FAILURE() << "the stream has ended well";
  } catch (const Error& error) {
    EXPECT_THAT(error.what(),
                testing::StartsWith("the stream of 'numbers' from worker 'worker1' (rank 1) failed: "
                                    "its producer failed: the call to 'ask'"));
    EXPECT_EQ(std::tuple(error.code(), error.worker(), error.function()),
              std::tuple(ErrorCode::remote_exception, "worker1", "numbers"));
    ASSERT_NE(error.cause(), nullptr);
    EXPECT_EQ(error.cause()->code(), ErrorCode::unknown_function);
  }
  EXPECT_EQ(items, first_numbers(2000));
}

TEST_P(AStream, FailsOnlyAtAnItemThatIsTooLarge) {
  constexpr Function<Stream<std::string>()> kTexts{"texts"};
  LocalJob& job = start(2, {{"ROLLCALL_MAX_CALL_BYTES", "200000"}});
  const std::vector<std::size_t> sizes{90'001, 190'000, 5, 300'000};
  job[1].serve(kTexts, [&]() -> Stream<std::string> {
    for (const std::size_t size : sizes) {
      const std::string text(size, 'x');
      co_yield text;
    }
  });
  const Stream<std::string> stream = job[0].rpc_sync(1, kTexts);
  for (const std::size_t size : std::span(sizes).first(3)) EXPECT_EQ(*stream.begin(), std::string(size, 'x'));
  EXPECT_ERROR(stream.begin(), too_large, "the stream of 'texts'");
}

TEST_P(AStream, DeliversAnItemWhileItsGeneratorIsBusyWithTheNext) {
  LocalJob& job = start(2);
  job[1].serve(kNumbers, [this]() -> Stream<int> {
    co_yield 0;
    release.wait();
  });
  const Stream<int> stream = job[0].rpc_sync(1, kNumbers);
  EXPECT_EQ(stream.next().get(), 0);
  release.set();
  EXPECT_EQ(stream.next().get(), std::nullopt);
}

TEST_P(AStream, RunsABoundedWayAheadAndHoldsNoThreadMeanwhile) {
  constexpr int kStreams = 200;
  LocalJob& job = start(2, {{"ROLLCALL_HANDLER_THREADS", "1"}});
  std::vector<Progress> progress(kStreams);
  job[1].serve(kNumbers, [&] { return progress[runs++].generate(); });
  std::vector<Stream<int>> streams;
  for (int i = 0; i < kStreams; ++i)
    EXPECT_EQ(streams.emplace_back(job[0].rpc_sync(1, kNumbers)).next().get(), 0);
  EXPECT_EQ(read_all(job[0].rpc_sync(1, count, 20'000)).size(), 20'000U);
  EXPECT_LT(std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task")), kStreams / 4);
  for (const Progress& each : progress) {
    EXPECT_TRUE(comes_true([&] { return each.produced > 1024; }));
    EXPECT_LE(each.produced, kMostAhead);
  }
  streams.clear();
  for (const Progress& each : progress) each.destroyed.wait();
}

TEST_P(AStream, MakesAPushWaitForRoomAndShowsInStats) {
  constexpr Function<Stream<std::string>()> kTexts{"texts"};
  LocalJob& job = start(2);
  const Channel<std::string> channel;
  job[1].serve(kTexts, [&] { return channel.stream(); });
  const Stream<std::string> stream = job[0].rpc_sync(1, kTexts);
  const auto shows_wait = [&](int rank, const std::string& text) {
    return comes_true([&] {
      const std::vector<Stats::Wait> waits = job[rank].stats().waits;
      return waits.size() == 1 && waits[0].kind == "stream" && waits[0].text == text;
    });
  };
  auto reading = std::async(std::launch::async, [&] { return stream.next().get(); });
  EXPECT_TRUE(shows_wait(0, "for 'worker1' (rank 1) to send a stream's next item"));
  channel.push("first");
  EXPECT_EQ(reading.get(), "first");
  const Stats::OpenStream shown = job[1].stats().oldest_streams.at(0);
  EXPECT_EQ(std::tuple(shown.function, shown.peer, shown.is_producer, shown.items),
            std::tuple("texts", 0, true, 1U));

  const std::jthread pusher([&] {
    while (channel.push(std::string(300'000, 'x'))) ++runs;
  });
  EXPECT_TRUE(shows_wait(1, "for 'worker0' (rank 0) to read the stream of 'texts'"));
  EXPECT_LE(runs, 8);
  stream.cancel();
  EXPECT_ERROR(stream.next().get(), cancelled, "the stream was cancelled");
}

TEST_P(AStream, KeepsItsArgumentsAndContextButNotItsDeadline) {
  constexpr Function<Stream<std::string>(std::string_view, const std::string&)> kJoin{"join"};
  LocalJob& job = start(2);
  const Promise<void> later;
  job[1].serve(kJoin,
               [&, tail = std::string("!")](std::string_view a, const std::string& b) -> Stream<std::string> {
                 const Future<void> ready = later.future();
                 co_await ready;
                 EXPECT_FALSE(this_call().cancelled() || this_call().deadline());
                 EXPECT_EQ(read_all(rpc_sync(0, count, 2)), first_numbers(2));
                 const std::string text = std::string(a) + b + this_call().caller().name + tail;
                 co_yield text;
               });
  read_all(job[0].rpc_sync(1, count, 0));  // It connects.
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  const Stream<std::string> stream = job[0].rpc_sync(to(1).deadline(deadline), kJoin, "a", "b");
  EXPECT_FALSE(stream.next().wait_for(deadline + 20ms - std::chrono::steady_clock::now()));
  auto unserving = std::async(std::launch::async, [&] { job[1].unserve(kJoin); });
  EXPECT_TRUE(comes_true([&] { return !job[1].stats().waits.empty(); }));
  later.set_value();
  EXPECT_EQ(stream.next().get(), "abworker0!");
  EXPECT_EQ(stream.next().get(), std::nullopt);
}

TEST_P(AStream, KeepsItsObjectAlive) {
  LocalJob& job = start(2);
  Stream<int> cards = job[0].remote<Deck>(1, 7).rpc_sync(&Deck::deal);
  const auto releases = [&] {
    const std::vector<FunctionStats> all = job[1].stats().functions;
    return std::ranges::count(all, "rollcall.reference.release", &FunctionStats::name);
  };
  EXPECT_TRUE(comes_true(releases));
  for (int i = 0; i < 2 * kMostAhead; ++i) ASSERT_EQ(*cards.begin(), 7);
  EXPECT_EQ(Deck::alive, 1);
  cards = {};
  EXPECT_TRUE(comes_true([] { return Deck::alive == 0; }));
}

TEST_P(AStream, MayBePassedOnFromWhereItsReaderHasStopped) {
  LocalJob& job = start(3);
  Stream<int> passed_on;
  job[1].serve(kNumbers, [&]() -> Future<Stream<int>> {
    if (!passed_on.valid()) {
      const Future<Stream<int>> opened = rpc_async(2, count, 5000);
      passed_on = co_await opened;
      for (int i = 0; i < 3; ++i) passed_on.begin();
    }
    co_return passed_on;
  });
  std::vector<int> items = first_numbers(3);
  read_into(items, job[0].rpc_sync(1, kNumbers));
  EXPECT_EQ(items, first_numbers(5000));
  EXPECT_ERROR(passed_on.next().get(), invalid_argument, "one consumer");
  EXPECT_ERROR(job[0].rpc_sync(1, kNumbers), remote_exception, "one consumer");
}

}  // namespace
}  // namespace rollcall::test
