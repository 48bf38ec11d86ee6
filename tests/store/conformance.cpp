#include "conformance.h"

#include <latch>
#include <limits>
#include <random>

#include "history.h"
#include "support/errors.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using Strings = std::vector<std::string>;

// Runs `body(index)` on that many threads at once.
void on_threads(int count, const std::function<void(int)>& body) {
  std::latch ready(count);
  std::vector<std::future<void>> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.push_back(in_background([&, i] {
      ready.arrive_and_wait();
      body(i);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST_P(StoreConformance, KeysAndValuesAreAnyBytes) {
  const Strings keys{"", "/", "a\0b"s, "a", "\xff\xff", "init/"};
  const Strings values{"of the empty key", "", "\0\1\xfe"s, "a", "high", "0"};
  for (std::size_t i = 0; i < keys.size(); ++i) store->set(keys[i], values[i]);
  EXPECT_EQ(other->multi_get(keys), values);
  EXPECT_EQ(other->list_keys(), (Strings{"", "/", "a", "a\0b"s, "init/", "\xff\xff"}));
  EXPECT_EQ(other->list_keys("\xff"), Strings{"\xff\xff"});
  EXPECT_EQ(other->num_keys("a"), 2);
  other->set("a", "again");
  EXPECT_EQ(store->get("a"), "again");
  EXPECT_EQ(store->get("/"), "");
}

TEST_P(StoreConformance, AnArrivalHasTakenEffectWhenItReturns) {
  for (const std::string round : {"first", "second"}) {
    PrefixStore("job", store).arrive(round, "here");
    EXPECT_TRUE(other->check({"job/" + round}));
    EXPECT_EQ(other->get("job/" + round), "here");
  }
}

TEST_P(StoreConformance, ListsMayBeEmptyOrRepeatAKey) {
  store->multi_set({}, {});
  store->wait({});
  EXPECT_TRUE(store->check({}));
  EXPECT_EQ(store->multi_get({}), Strings{});
  EXPECT_ERROR(store->multi_set({"a", "b"}, {"1"}), invalid_argument, "2 keys", "1 values");
  EXPECT_EQ(store->num_keys(), 0);

  store->set("b", "not to be seen together with the new a");
  auto reading = in_background([&] { return other->multi_get({"a", "b", "a"}); });
  EXPECT_TRUE(is_blocked(reading));
  store->multi_set({"a", "a", "b"}, {"1", "3", "2"});
  EXPECT_EQ(reading.get(), (Strings{"3", "2", "3"}));
  EXPECT_EQ(store->missing({"z", "a", "y", "z"}), (Strings{"z", "y", "z"}));
  EXPECT_EQ(store->delete_keys({"a", "a", "z"}), 1);
}

TEST_P(StoreConformance, ABlockedCallHoldsUpNoOther) {
  auto first = in_background([&] { return store->get("first", forever); });
  auto both = in_background([&] { store->wait({"first", "second"}, -1s); });
  EXPECT_TRUE(is_blocked(first));
  EXPECT_EQ(store->add("first", 5), 5);
  EXPECT_EQ(first.get(), "5");
  EXPECT_FALSE(other->compare_set("second", "not there", "x").swapped);
  EXPECT_TRUE(is_blocked(both));
  other->append("second", "x");
  both.get();
}

TEST_P(StoreConformance, MultiGetWaitsAgainForADeletedKey) {
  store->set("a", "old");
  store->delete_key("a");
  auto reading = in_background([&] { return other->multi_get({"a", "b"}); });
  store->set("a", "brief");
  EXPECT_TRUE(is_blocked(reading));
  EXPECT_TRUE(store->delete_key("a"));
  store->set("b", "2");
  EXPECT_TRUE(is_blocked(reading));
  store->set("a", "1");
  EXPECT_EQ(reading.get(), (Strings{"1", "2"}));
}

TEST_P(StoreConformance, ATimeoutNamesTheMissingKeys) {
  store->set("here", "1");
  EXPECT_EQ(store->timeout(), 300s);
  store->set_timeout(20ms);
  EXPECT_ERROR(store->get("gone"), timeout, "gone'", "20 ms");
  EXPECT_ERROR(store->wait({"here", "gone"}, 10ms), timeout, "store key '", "gone'");
  EXPECT_ERROR(store->multi_get({"one", "here", "two"}), timeout, "one', '", "two'");
  EXPECT_EQ(store->get("here", 1ns), "1");

  auto patient = in_background([&] { return store->get("gone", forever); });
  EXPECT_TRUE(is_blocked(patient));
  other->set("gone", "back");
  EXPECT_EQ(patient.get(), "back");
}

TEST_P(StoreConformance, AStopRequestEndsOnlyItsOwnCall) {
  std::stop_source first;
  std::stop_source second;
  auto getting = in_background([&] { store->get("key", forever, first.get_token()); });
  EXPECT_TRUE(is_blocked(getting));
  auto waiting = in_background([&] { store->wait({"key"}, forever, second.get_token()); });
  auto staying = in_background([&] { return store->get("key"); });
  EXPECT_TRUE(is_blocked(waiting));
  second.request_stop();
  EXPECT_ERROR(waiting.get(), cancelled, "key'");
  first.request_stop();
  EXPECT_ERROR(getting.get(), cancelled, "key'");
  store->set("key", "value");
  EXPECT_EQ(staying.get(), "value");
  EXPECT_ERROR(store->get("key", {}, first.get_token()), cancelled);
}

TEST_P(StoreConformance, AddKeepsDecimalTextAndRefusesAnythingElse) {
  EXPECT_EQ(store->add("n", 0), 0);
  EXPECT_EQ(other->add("n", -7), -7);
  EXPECT_EQ(store->get("n"), "-7");
  for (const char* text : {"", "abc", "12xyz", "1.5", " 1", "99999999999999999999"}) {
    store->set("n", text);
    EXPECT_ERROR(store->add("n", 1), invalid_argument, "n'", "not a 64-bit integer");
    EXPECT_EQ(store->get("n"), text);
  }
  using Limits = std::numeric_limits<std::int64_t>;
  EXPECT_EQ(store->add("high", Limits::max()), Limits::max());
  EXPECT_EQ(store->add("low", Limits::min()), Limits::min());
  EXPECT_ERROR(store->add("high", 1), invalid_argument, "overflow");
  EXPECT_ERROR(store->add("low", -1), invalid_argument, "overflow");
  EXPECT_EQ(store->add("high", Limits::min()), -1);
}

TEST_P(StoreConformance, CompareSetSaysExactlyWhatHappened) {
  const auto attempt = [&](const char* expected, const char* desired) {
    const CompareSetResult result = store->compare_set("k", expected, desired);
    return (result.swapped ? "swapped " : "kept ") + result.value;
  };
  EXPECT_EQ(attempt("a", "a"), "kept ");
  EXPECT_FALSE(store->check({"k"}));
  EXPECT_EQ(attempt("", "a"), "swapped a");
  EXPECT_EQ(attempt("", "a"), "kept a");
  EXPECT_EQ(attempt("b", "c"), "kept a");
  EXPECT_EQ(attempt("a", "a"), "swapped a");
  EXPECT_EQ(attempt("a", ""), "swapped ");
  EXPECT_EQ(attempt("", "d"), "swapped d");
  EXPECT_EQ(other->get("k"), "d");
}

TEST_P(StoreConformance, ContendedWritesAreAtomic) {
  constexpr int kThreads = 6;
  constexpr int kRounds = 20;
  std::atomic<int> tickets = 0;
  std::atomic<int> wins = 0;
  on_threads(kThreads, [&](int thread) {
    Store& client = thread % 2 == 0 ? *store : *other;
    for (int round = 0; round < kRounds; ++round) {
      wins += client.compare_set("claim" + std::to_string(round), "", "same bytes").swapped ? 1 : 0;
      tickets += static_cast<int>(client.add("count", 1));
      client.append("log", "x");
    }
  });
  constexpr int kTotal = kThreads * kRounds;
  EXPECT_EQ(wins, kRounds);
  EXPECT_EQ(tickets, kTotal * (kTotal + 1) / 2);
  EXPECT_EQ(store->get("log"), std::string(kTotal, 'x'));
}

TEST_P(StoreConformance, OnlyARequestOverTheLimitFails) {
  const std::string key(store->limits().key_bytes, 'k');
  std::string value(store->limits().value_bytes, 'v');
  value.back() = 'w';
  store->set(key, value);
  EXPECT_ERROR(store->get(key + "k"), too_large, "key of");
  EXPECT_ERROR(store->multi_set({"small", "big"}, {"1", value + "v"}), too_large, "value of");
  EXPECT_ERROR(store->append(key, "v"), too_large, "value of");
  EXPECT_TRUE(other->get(key) == value);
  EXPECT_EQ(store->num_keys(), 1);
}

TEST_P(StoreConformance, VeryManyKeysFitOneCall) {
  Strings keys;
  for (int i = 0; i < GetParam().many_keys; ++i) keys.push_back("key/" + std::to_string(i));
  EXPECT_ERROR(store->wait(keys, 1ms), timeout, "key/0'", std::to_string(keys.size() - 16) + " more");
  auto reading = in_background([&] { return other->multi_get(keys); });
  EXPECT_TRUE(store->missing(keys) == keys);
  store->multi_set(keys, keys);
  EXPECT_TRUE(reading.get() == keys);
  EXPECT_EQ(store->list_keys().size(), keys.size());
  EXPECT_EQ(store->delete_keys(keys), std::ssize(keys));
  EXPECT_EQ(store->num_keys(), 0);
}

TEST_P(StoreConformance, PrefixesKeepJobsApart) {
  store->set_timeout(7s);
  PrefixStore one("job1", store);
  PrefixStore ten("job10", store);
  EXPECT_EQ(one.timeout(), 7s);
  one.set("k", "1");
  ten.multi_set({"k", "l"}, {"10", "10"});
  EXPECT_EQ(other->get("job1/k"), "1");
  EXPECT_EQ(one.list_keys(), Strings{"k"});
  EXPECT_EQ(one.missing({"k", "l"}), Strings{"l"});
  EXPECT_EQ(ten.num_keys(), 2);
}

TEST_P(StoreConformance, ConcurrentHistoriesFitTheModel) {
  constexpr int kThreads = 4;
  for (unsigned seed = 0; seed < 25; ++seed) {
    std::mt19937 random(seed);
    History history(kThreads, std::vector<Step>(12));
    for (std::vector<Step>& steps : history) {
      for (Step& step : steps) {
        step = {.kind = static_cast<Step::Kind>(random() % Step::kinds),
                .key = std::to_string(seed) + (random() % 4 == 0 ? "a" : "b"),
                .value = std::to_string(1 + random() % 4),
                .expected = random() % 3 == 0 ? "" : std::to_string(1 + random() % 4)};
      }
    }
    std::atomic<int> clock = 0;
    on_threads(kThreads, [&](int thread) {
      for (Step& step : history[thread]) {
        step.began = ++clock;
        step.result = perform(step, thread % 2 == 0 ? *store : *other);
        step.ended = ++clock;
      }
    });
    ASSERT_TRUE(is_linearizable(history)) << "seed " << seed;
  }
}

TEST(HistoryChecker, AcceptsAnOldValueOnlyFromAReadThatOverlapsTheWrite) {
  const Step write{.kind = Step::set, .key = "k", .value = "1", .began = 1, .ended = 3};
  EXPECT_TRUE(is_linearizable(
      {{write}, {{.kind = Step::get, .key = "k", .result = "absent", .began = 2, .ended = 5}}}));
  EXPECT_FALSE(is_linearizable(
      {{write}, {{.kind = Step::get, .key = "k", .result = "absent", .began = 4, .ended = 5}}}));
}

TEST_P(StoreConformance, ABarrierCanBeReusedAndLeaksNoKeys) {
  constexpr int kRanks = 4;
  std::atomic<int> arrivals = 0;
  const auto pass_rounds = [&](int rounds) {
    arrivals = 0;
    on_threads(kRanks, [&](int rank) {
      for (int round = 1; round <= rounds; ++round) {
        ++arrivals;
        store_barrier(rank % 2 == 0 ? *store : *other, "step", rank, kRanks, forever);
        EXPECT_GE(arrivals, round * kRanks);
      }
    });
    return store->num_keys();
  };
  const std::int64_t after_one = pass_rounds(1);
  EXPECT_EQ(pass_rounds(12), after_one);
}

TEST_P(StoreConformance, ABarrierResumesItsRoundAfterATimeout) {
  const auto enter = [&](int rank, Duration timeout) { store_barrier(*store, "b", rank, 3, timeout); };
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < 3; ++i) EXPECT_ERROR(enter(1, 10ms), timeout, "'b'", "ranks 0, 2");
    EXPECT_ERROR(enter(0, 10ms), timeout, "for rank 2");
    EXPECT_ERROR(enter(2, 10ms), timeout, "for rank 0");
    for (const int rank : {0, 2, 1}) enter(rank, 30s);
  }
}

TEST_P(StoreConformance, ABarrierRefusesASurplusProcess) {
  std::stop_source stop;
  auto leader = in_background([&] { store_barrier(*store, "b", 0, 2, forever, stop.get_token()); });
  store->wait({"barrier/b/2/0/arrived/0"});
  EXPECT_ERROR(store_barrier(*other, "b", 0, 2, forever), join_conflict, "as rank 0");
  EXPECT_ERROR(store_barrier(*other, "b", 2, 2, forever), invalid_argument, "rank 2");
  EXPECT_ERROR(store_barrier(*other, "b", 1, 3, forever), join_conflict, "world size 3");
  stop.request_stop();
  EXPECT_ERROR(leader.get(), cancelled, "for rank 1");
  on_threads(2, [&](int rank) { store_barrier(*store, "b", rank, 2, forever); });
}

}  // namespace
}  // namespace rollcall::test
