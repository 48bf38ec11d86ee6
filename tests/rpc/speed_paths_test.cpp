// What is only there for speed must change no result: each size's way over a lane, polling, and the messages
// of collectives that are sent ahead.
#include <fstream>

#include "base/cpu.h"
#include "rpc/exec/spin.h"
#include "store/tcp/busy_poller.h"
#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;

Buffer<char> letters(std::size_t size, char first) {
  Buffer<char> buffer(size);
  for (std::size_t i = 0; i < size; ++i) buffer[i] = static_cast<char>(first + i % 23);
  return buffer;
}

class Sizes : public testing::TestWithParam<std::string> {
 protected:
  LocalJob job{2, [](Options& options) { options.transport = GetParam(); }};
};
INSTANTIATE_TEST_SUITE_P(Over, Sizes, testing::Values("shm", "tcp", "capnp"),
                         [](const auto& test) { return test.param; });

TEST_P(Sizes, AroundEachThresholdArriveWholeBesideALargeCall) {
  constexpr Function<Buffer<char>(Buffer<char>)> kReturn{"return"};
  job[1].serve(kReturn, [](const Buffer<char>& buffer) { return buffer; });
  job.join();
  const Buffer<char> large = letters(3 << 20, 'a');
  for (const std::size_t threshold : {4096, 65'536}) {
    const Future<Buffer<char>> beside = job[0].rpc_async(1, kReturn, large);
    for (std::size_t size = threshold - 70; size <= threshold + 2; size += 3) {
      const Buffer<char> sent = letters(size, 'A');
      const Future<Buffer<char>> copied = job[0].rpc_async(1, kReturn, sent);
      ASSERT_TRUE(std::ranges::equal(job[0].rpc_sync(1, kReturn, sent), sent)) << size;
      ASSERT_TRUE(std::ranges::equal(copied.get(), sent)) << size;
    }
    EXPECT_TRUE(std::ranges::equal(beside.get(), large));
  }
}

TEST_P(Sizes, UnderSixtyFourKiBAreCopiedThoughTheyAreManyBuffers) {
  using Buffers = std::vector<Buffer<char>>;
  constexpr Function<Buffers(Buffers)> kReturn{"return"};
  job[1].serve(kReturn, [](const Buffers& buffers) { return buffers; });
  job.join();
  Buffers sent;
  for (int i = 0; i < 100; ++i) sent.push_back(letters(20'001, static_cast<char>(i)));
  const Future<Buffers> back = job[0].rpc_async(1, kReturn, sent);
  for (Buffer<char>& buffer : sent) std::ranges::fill(buffer, 0);
  const Buffers received = back.get();
  ASSERT_EQ(received.size(), 100U);
  for (int i = 0; i < 100; ++i)
    EXPECT_TRUE(std::ranges::equal(received[i], letters(20'001, static_cast<char>(i))));
}

TEST_P(Sizes, OfSmallCollectivesAgreeWhetherOrNotEachMemberBlocks) {
  job.join();
  job.each([](Agent& agent) {
    for (int step = 0; step < 60; ++step) {
      std::vector<std::vector<int>> arrays(step % 4 == 0 ? 12 : 1,
                                           std::vector(step % 5 == 0 ? 10'000 : 3, step));
      std::vector<Future<void>> pending;
      for (std::vector<int>& array : arrays) {
        if ((step >> agent.rank()) % 2 == 0) {
          pending.push_back(agent.all_reduce_async(array));
        } else {
          agent.all_reduce(array);
        }
      }
      wait_all(pending);
      for (const std::vector<int>& array : arrays) ASSERT_EQ(array, std::vector(array.size(), 2 * step));
    }
  });
}

TEST(SmallCollectives, NeedNoCallIfTheOtherMemberHasComeFirst) {
  LocalJob job(2);
  job.join();
  job.each([](Agent& agent) { agent.world().barrier(); });
  const auto calls_of_root = [&] { return job[0].stats().peers.at(0).calls; };
  const std::uint64_t before = calls_of_root();
  std::array theirs{1};
  auto child = std::async(std::launch::async, [&] { job[1].all_reduce(theirs); });
  while (job[1].stats().waits.empty()) std::this_thread::yield();
  std::array ours{2};
  job[0].all_reduce(ours);
  child.get();
  EXPECT_EQ(std::pair(ours[0], theirs[0]), std::pair(3, 3));
  EXPECT_EQ(calls_of_root(), before);
}

TEST(SmallCollectives, ThatAMemberHasCancelledFailOnTheOthers) {
  LocalJob job(2);
  job.join();
  job.each([](Agent& agent) { agent.world().barrier(); });
  std::array numbers{1};
  const Future<void> cancelled = job[1].all_reduce_async(numbers);
  cancelled.cancel();
  EXPECT_ERROR(cancelled.get(), cancelled);
  EXPECT_ERROR(job[0].all_reduce(numbers), cancelled, "rank 1 cancelled it");
}

TEST(Polling, StopsAfterLongWaitsUnlessItsLengthIsSet) {
  using detail::SpinPolicy;
  const auto polls = [](const SpinPolicy& policy, detail::Clock::duration waited) {
    const detail::TimePoint now = detail::Clock::now();
    return detail::spin_once(policy, now, now - waited);
  };
  const SpinPolicy adaptive = SpinPolicy::from(std::nullopt, 2);
  EXPECT_TRUE(polls(adaptive, 0us));
  EXPECT_FALSE(polls(adaptive, 200us));
  EXPECT_FALSE(polls(SpinPolicy::from(std::nullopt, 1.5), 0us));
  EXPECT_FALSE(polls(SpinPolicy::from(0s, 2), 0us));
  detail::note_wait(1ms);
  EXPECT_TRUE(polls(adaptive, 0us));
  detail::note_wait(1ms);
  EXPECT_FALSE(polls(adaptive, 0us));
  EXPECT_TRUE(polls(SpinPolicy::from(5ms, 1), 4ms));
  detail::note_wait(10us);
  EXPECT_TRUE(polls(adaptive, 0us));
}

TEST(Polling, IsSetByAnOptionOrAVariable) {
  constexpr Function<int()> kOne{"one"};
  {
    LocalJob job(2, [](Options& options) { options.spin = options.rank == 0 ? 0ms : 5ms; });
    job.each([&](Agent& agent) { agent.serve(kOne, [] { return 1; }); });
    job.join();
    job.each([&](Agent& agent) { EXPECT_EQ(agent.rpc_sync(1 - agent.rank(), kOne), 1); });
  }
  const ScopedEnvironment variables(Environment{{"ROLLCALL_SPIN", "-1ms"}});
  EXPECT_ERROR(LocalJob(1).join(), invalid_argument, "ROLLCALL_SPIN");
}

TEST(Polling, OfTheStoreServerObeysTheVariable) {
  const auto longest_with = [](const std::string& spin) {
    const ScopedEnvironment variables(Environment{{"ROLLCALL_SPIN", spin}});
    return detail::BusyPoller::longest_poll();
  };
  EXPECT_EQ(longest_with("0"), 0s);
  EXPECT_LT(longest_with("10us"), 11us);
  EXPECT_EQ(longest_with("1s"), detail::kStoreBusyPollTime);
}

TEST(CpuQuota, IsTheLeastOfAGroupAndItsAncestors) {
  const TemporaryFolder root;
  const auto write = [&](const char* path, const char* text) {
    std::filesystem::create_directories((root.path() / path).parent_path());
    std::ofstream(root.path() / path) << text;
  };
  const auto quota = [&] { return detail::read_cpu_quota(root.path()); };
  EXPECT_GT(quota(), 1e9);
  write("proc/self/cgroup", "0::/pods/ours\n");
  write("sys/fs/cgroup/pods/ours/cpu.max", "max 100000\n");
  EXPECT_GT(quota(), 1e9);
  write("sys/fs/cgroup/pods/cpu.max", "150000 100000\n");
  EXPECT_EQ(quota(), 1.5);

  write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/unseen\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_GT(quota(), 1e9);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(quota(), 0.5);
}

}  // namespace
}  // namespace rollcall::test
