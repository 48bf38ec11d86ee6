#include <gtest/gtest.h>
#include <netinet/in.h>
#include <rollcall/rollcall.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <set>

#include "rpc/collectives/members.h"
#include "support/connections.h"
#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {
namespace {

constexpr std::size_t kRingLength = 300'007;  // Several pieces to each block, and a prime.

int rank_plus(int offset) { return rank() + offset; }
ROLLCALL_REGISTER(rank_plus);

double mean_of_ranks() {
  std::array<double, 1> value{static_cast<double>(rank())};
  all_reduce(value, ReduceOp::mean);
  return value[0];
}
ROLLCALL_REGISTER(mean_of_ranks);

void expect_sum_works(Agent& agent, const Group& group, std::size_t length) {
  std::vector<int> data(length);
  std::iota(data.begin(), data.end(), agent.rank());
  group.all_reduce(data);
  const int ranks = std::accumulate(group.ranks().begin(), group.ranks().end(), 0);
  for (std::size_t i = 0; i < length; ++i) {
    if (data[i] != static_cast<int>(i) * group.size() + ranks)
      FAIL() << data[i] << " at " << i << " of " << length;
  }
}

class OverEachTransport : public testing::TestWithParam<const char*> {
 protected:
  static void use_transport(Options& options) { options.transport = GetParam(); }
};
INSTANTIATE_TEST_SUITE_P(Collectives, OverEachTransport, testing::Values("shm", "tcp", "capnp"),
                         [](const auto& each) { return each.param; });

TEST_P(OverEachTransport, AllReduceTakesAnySizeAndLength) {
  for (const int size : {1, 2, 3, 7}) {
    LocalJob job(size, use_transport);
    job.join();
    job.each([](Agent& agent) {
      for (const std::size_t length : std::array<std::size_t, 6>{0, 1, 5, 16384, 16385, kRingLength}) {
        expect_sum_works(agent, agent.world(), length);
      }
    });
  }
}

TEST_P(OverEachTransport, ValuesOfAnyLengthSpreadFromAnyRoot) {
  LocalJob job(6, use_transport);
  job.join();
  const auto text_of = [](int rank) {
    return std::string(rank % 2 == 0 ? rank : rank * 150'001, 'a' + rank);
  };
  job.each([&](Agent& agent) {
    const std::vector<std::string> all = agent.all_gather(text_of(agent.rank()));
    ASSERT_EQ(all.size(), 6U);
    for (int root = 0; root < 6; ++root) {
      EXPECT_TRUE(all[root] == text_of(root));
      EXPECT_TRUE(agent.broadcast(text_of(agent.rank()), root) == text_of(root));
      std::string array(text_of(root).size(), 'a' + agent.rank());
      agent.broadcast_into(array, root);
      EXPECT_TRUE(array == text_of(root));
    }
    EXPECT_EQ(agent.local_host_gather(agent.rank()), (std::vector{0, 1, 2, 3, 4, 5}));
  });
}

TEST_P(OverEachTransport, AMemberLostInTheRingIsNamed) {
  LocalJob job(4, use_transport);
  job.join();
  in_parallel(4, [&](int rank) {
    std::vector<float> data(1 << 21);
    if (rank != 2) {
      const auto forever = [&] {
        for (;;) job[rank].all_reduce(data);
      };
      EXPECT_ERROR(forever(), worker_lost, "all_reduce", "worker2");
      return;
    }
    job[2].all_reduce(data);
    const Future<void> unfinished = job[2].all_reduce_async(data);
    unfinished.wait_for(std::chrono::milliseconds(2));
    job.drop(2);
    EXPECT_TRUE(unfinished.wait_for(kPatience));
  });
}

TEST(Collectives, EveryOperatorWorksOnEveryWidth) {
  LocalJob job(3);
  job.join();
  job.each([](Agent& agent) {
    const auto check = [&]<class T>(T, std::size_t length) {
      const int sign = std::is_signed_v<T> ? -1 : 1;  // The values are ±2, 3 and 8.
      const T own = static_cast<T>(std::array{2 * sign, 3, 8}[agent.rank()]);
      const std::array<std::pair<ReduceOp, T>, 5> cases{{{ReduceOp::sum, 11 + 2 * sign},
                                                         {ReduceOp::product, 48 * sign},
                                                         {ReduceOp::min, 2 * sign},
                                                         {ReduceOp::max, 8},
                                                         {ReduceOp::mean, (11 + 2 * sign) / 3}}};
      for (const auto& [op, expected] : cases) {
        std::vector<T> data(length, own);
        agent.all_reduce(data, op);
        EXPECT_TRUE(data == std::vector<T>(length, expected)) << sizeof(T) << ' ' << static_cast<int>(op);
      }
    };
    check(float(), 20'001);
    check(double(), 67);
    check(std::int8_t(), 70'001);
    check(std::uint16_t(), 67);
    check(std::int64_t(), 67);

    std::array<int, 1> wraps{std::numeric_limits<int>::max()};
    agent.all_reduce(wraps);
    EXPECT_EQ(wraps[0], std::numeric_limits<int>::max() - 2);
    std::array<float, 3> numbers{1, 1, 1};
    numbers[agent.rank()] = std::nanf("");
    agent.all_reduce(std::span(numbers), ReduceOp::max);
    for (const float number : numbers) EXPECT_TRUE(std::isnan(number));
  });
}

TEST(Collectives, EveryRankAndEveryRunGetTheSameBits) {
  LocalJob job(6);
  job.join();
  job.each([](Agent& agent) {
    for (const std::size_t length : {1000, 100'000}) {
      std::minstd_rand random(agent.rank() + 1);
      std::vector<float> first(length);
      for (float& value : first)
        value = std::ldexp(static_cast<float>(random()), -static_cast<int>(random() % 40));
      std::vector<float> second = first;
      agent.all_reduce(first, ReduceOp::mean);
      agent.all_reduce(second, ReduceOp::mean);
      EXPECT_TRUE(first == second);
      EXPECT_TRUE(first == agent.broadcast(first, 0));
    }
  });
}

TEST(Collectives, AsynchronousOnesOverlapOnOneThreadAndATinyWindow) {
  LocalJob job(3, [](Options& options) {
    options.handler_threads = 1;
    options.window_bytes = 1;
  });
  job.join();
  job.each([](Agent& agent) {
    std::vector<std::vector<int>> arrays;
    std::vector<Future<void>> sums;
    arrays.reserve(20);
    sums.reserve(20);
    for (int i = 0; i < 20; ++i) sums.push_back(agent.all_reduce_async(arrays.emplace_back(i * 3000 + 1, i)));
    agent.barrier();
    agent.shutdown();  // It waits for them.
    for (int i = 0; i < 20; ++i) {
      EXPECT_TRUE(sums[i].ready());
      sums[i].wait();
      EXPECT_TRUE(arrays[i] == std::vector<int>(i * 3000 + 1, 3 * i));
    }
  });
}

TEST(Collectives, GroupsOverlapAndRunAtOnce) {
  LocalJob job(4);
  job.join();
  std::atomic<int> arrived = 0;
  job.each([&](Agent& agent) {
    in_parallel(2, [&](int which) {
      const Group group = agent.group(which == 0 ? std::vector{3, 1, 2} : std::vector{0, 3});
      if (group.rank() < 0) {
        EXPECT_ERROR(group.barrier(), invalid_argument, "not in");
        return;
      }
      EXPECT_EQ(group.ranks()[group.rank()], agent.rank());
      expect_sum_works(agent, group, kRingLength);
      EXPECT_EQ(group.all_gather(agent.rank()), group.ranks());
      EXPECT_EQ(group.broadcast(agent.rank(), 3), 3);
      for (int round = 1; which == 0 && round <= 50; ++round) {
        ++arrived;
        group.barrier();
        EXPECT_GE(arrived, 3 * round);
      }
    });
  });
  EXPECT_ERROR(job[0].group({}), invalid_argument, "no ranks");
  EXPECT_ERROR(job[0].group({1, 0, 1}), invalid_argument, "rank 1 twice");
  EXPECT_ERROR(job[0].group({0, 4}), unknown_worker);
}

TEST(Collectives, RpcAllReachesHandlersThatUseThem) {
  LocalJob job(3);
  job.join();
  EXPECT_EQ(wait_all(job[1].rpc_all(rank_plus, 10)), (std::vector{10, 11, 12}));
  EXPECT_EQ(wait_all(job[1].group({2, 0}).rpc_all(rank_plus, 10)), (std::vector{10, 12}));
  EXPECT_EQ(wait_all(job[0].rpc_all(mean_of_ranks)), (std::vector{1.0, 1.0, 1.0}));
}

TEST(Collectives, DisagreementFailsEverywhereAndHarmsNothing) {
  LocalJob job(7);
  job.join();
  job.each([](Agent& agent) {
    for (const int odd_rank : {0, 3, 6}) {
      const bool odd = agent.rank() == odd_rank;
      std::vector<float> floats(odd ? kRingLength : 4);
      std::vector<int> integers(4);
      std::vector<float> four(4);
      EXPECT_ERROR(agent.all_reduce(floats), invalid_argument, "4 f32", "300007 f32");
      EXPECT_ERROR(odd ? agent.all_reduce(integers) : agent.all_reduce(four), invalid_argument, "i32", "f32");
      EXPECT_ERROR(agent.all_reduce(four, odd ? ReduceOp::max : ReduceOp::sum), invalid_argument, "max",
                   "sum");
      EXPECT_ERROR(agent.broadcast_into(floats, 0), invalid_argument, "disagree");
      EXPECT_ERROR(agent.broadcast(1, odd ? 1 : 2), invalid_argument, "from rank 1", "from rank 2");
      EXPECT_ERROR(agent.broadcast(1, odd ? 7 : 2), invalid_argument, "rank 7");
      EXPECT_ERROR(odd ? void(agent.all_gather(1)) : agent.world().barrier(), invalid_argument, "all_gather",
                   "barrier");
      expect_sum_works(agent, agent.world(), 10);
    }
  });
}

TEST(Collectives, OneThatMeetsTheJobsBarrierFails) {
  LocalJob job(3);
  job.join();
  job.each([](Agent& agent) {
    for (const int odd_rank : {0, 2}) {
      if (agent.rank() != odd_rank) {
        EXPECT_ERROR(agent.all_gather(1), invalid_argument, "barrier() instead");
      }
      agent.barrier();
      expect_sum_works(agent, agent.world(), 10);
    }
  });
}

TEST(Collectives, OneInAHandlerMayComeBeforeItsWorkerHasWokenFromTheBarrier) {
  for (int job_number = 0; job_number < 10; ++job_number) {
    LocalJob job(4);
    std::array<Event, 30> finished;
    job.each([&](Agent& agent) {
      agent.join();
      for (int round = 0; round < std::ssize(finished); ++round) {
        if (round > 0) agent.barrier();
        if (agent.rank() == round % 4) {
          EXPECT_EQ(wait_all(agent.rpc_all(mean_of_ranks)), std::vector(4, 1.5));
          finished[round].set();
        }
        finished[round].wait();
      }
    });
  }
}

TEST(Collectives, AMemberInShutdownIsUnavailable) {
  for (const int leaver : {0, 5}) {
    LocalJob job(6);
    job.join();
    job.each([&](Agent& agent) {
      const std::string name = "worker" + std::to_string(leaver);
      const Group others = agent.group({1, 2, 3, 4});
      if (agent.rank() != leaver) {
        EXPECT_ERROR(agent.all_gather(1), unavailable, name, "shutdown()");
        EXPECT_ERROR(agent.world().barrier(), unavailable, "shutdown()");
      }
      if (others.rank() >= 0) expect_sum_works(agent, others, 10);
      agent.shutdown();
      EXPECT_ERROR(others.all_gather(1), not_initialized);
    });
  }
}

TEST(Collectives, ALossEndsTheWaitForOthersAndSparesOtherGroups) {
  LocalJob job(4);
  job.join();
  std::vector<int> data(3);
  const Future<void> waiting = job[1].all_reduce_async(data);  // For rank 0, which never comes.
  job.drop(3);
  EXPECT_ERROR(waiting.wait(), worker_lost, "worker3");
  EXPECT_ERROR(job[1].all_gather(1), worker_lost, "worker3");
  in_parallel(3, [&](int rank) { expect_sum_works(job[rank], job[rank].group({0, 1, 2}), kRingLength); });
}

TEST(Collectives, CancellingFailsTheOthers) {
  LocalJob job(2);
  job.join();
  std::vector<int> data(3);
  const Future<void> waiting = job[0].all_reduce_async(data);
  waiting.cancel();
  EXPECT_ERROR(waiting.wait(), cancelled);
  EXPECT_ERROR(job[1].all_reduce(data), cancelled, "rank 0 cancelled it");
  job.each([](Agent& agent) { expect_sum_works(agent, agent.world(), 10); });
}

TEST(Collectives, TheirFunctionNamesAreReserved) {
  EXPECT_ERROR(Agent().serve(Function<void()>("rollcall.mine"), [] {}), invalid_argument, "reserved");
}

TEST(Collectives, AGroupWithASuccessorInItIsAnotherGroup) {
  const std::vector<WorkerInfo> workers{{"a", 0}, {"b", 1}, {"c", 2}};
  const detail::Roster founders({workers, {0, 0, 0}, {1, 2, 3}, {0}}, 0);
  detail::Roster later = founders;
  later.admit({.index = 4, .process = {2, 1}, .latecomer = {"c"}});
  using detail::GroupMembers;
  EXPECT_EQ(GroupMembers({0, 1}, founders).id, GroupMembers({0, 1}, later).id);
  EXPECT_NE(GroupMembers({0, 2}, founders).id, GroupMembers({0, 2}, later).id);
  EXPECT_EQ(GroupMembers({0, 2}, GroupMembers({0, 1, 2}, later)).id, GroupMembers({0, 2}, later).id);
}

// The recipe under "After a broken connection" in docs/collectives.md, for agents in one process.
class ReliableSum {
 public:
  static constexpr std::string_view kFunction = "exchange_outcome";

  explicit ReliableSum(Agent& rank_0) {
    rank_0.serve(exchange_outcome_, [this](int attempt, bool failed) {
      const std::lock_guard lock(mutex_);
      if (failed) failed_attempts_.insert(attempt);
      return failed_attempts_.contains(attempt);
    });
  }

  /// Appends to `failures` whether each attempt failed on this worker.
  std::vector<float> run(Agent& agent, const std::vector<float>& input, std::vector<bool>& failures) {
    for (int attempt = 1;; ++attempt) {
      std::vector<float> sum = input;
      try {
        agent.all_reduce(sum);
        failures.push_back(false);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::unavailable) throw;
        failures.push_back(true);
        exchange(agent, attempt, true);
      }
      agent.barrier();
      if (!exchange(agent, attempt, false)) return sum;
    }
  }

 private:
  bool exchange(Agent& agent, int attempt, bool failed) {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      try {
        return agent.rpc_sync(0, exchange_outcome_, attempt, failed);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::unavailable) throw;
      }
    }
  }

  const Function<bool(int, bool)> exchange_outcome_{"exchange_outcome"};
  std::mutex mutex_;
  std::set<int> failed_attempts_;
};

void await_one_call(Agent& callee, std::string_view function, std::uint64_t still_running) {
  const auto is_it = [&](const FunctionStats& each) {
    return each.name == function && each.calls == 1 && each.running == still_running;
  };
  while (std::ranges::none_of(callee.stats().functions, is_it))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void break_connections_to(int port) {
  for (const int connection : own_connections()) {
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    ::getpeername(connection, reinterpret_cast<sockaddr*>(&peer), &size);
    if (peer.sin_family == AF_INET && ntohs(peer.sin_port) == port) ::shutdown(connection, SHUT_RDWR);
  }
}

TEST(Collectives, MembersCanAgreeAfterABrokenConnectionHasFailedOnlyOne) {
  const auto store = std::make_shared<MemoryStore>();
  LocalJob job(3, [&](Options& options) {
    options.transport = "tcp";
    options.worker_endpoint = "127.0.0.1:0";
    options.master_endpoint.clear();
    options.store = store;
  });
  ReliableSum recipe(job[0]);
  job.join();
  std::array<std::vector<bool>, 3> failures;
  job.each([&](Agent& agent) {
    if (agent.rank() == 2) {
      // Rank 0 has rank 1's numbers, and rank 1 waits for the total, when their connection breaks.
      await_one_call(job[1], "rollcall.collective.take", 0);
      await_one_call(job[0], "rollcall.collective.take", 1);
      break_connections_to(agent.get_worker_info(0).port);
      await_one_call(job[0], ReliableSum::kFunction, 0);
    }
    const std::vector<float> input(4, static_cast<float>(1 << agent.rank()));
    EXPECT_EQ(recipe.run(agent, input, failures[agent.rank()]), std::vector<float>(4, 7));
  });
  EXPECT_EQ(failures[0], (std::vector{false, false}));
  EXPECT_EQ(failures[1], (std::vector{true, false}));
  EXPECT_EQ(failures[2], (std::vector{false, false}));
  job.shutdown();
}

}  // namespace
}  // namespace rollcall::test
