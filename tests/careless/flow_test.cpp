// Calls that wait for room, and calls that nobody wants any more.
#include <linux/tcp.h>
#include <netinet/in.h>

#include "careless/fixtures.h"
#include "support/connections.h"

struct PieceSink {
  void put(int number, std::span<const char>) {
    if (number == 0) std::this_thread::sleep_for(std::chrono::seconds(4));  // Longer than a cycle is given.
    if (number == count) ++count;
  }
  int received_in_order() const { return count; }
  int count = 0;
};
ROLLCALL_REGISTER_CLASS(PieceSink, PieceSink(), put, received_in_order);

namespace rollcall::test {
namespace {

using Flow = OverATransport;
INSTANTIATE_TEST_SUITE_P(Over, Flow, every_transport(), name_of_transport);

const std::vector<char> kPiece(100'000);

TEST_P(Flow, AHandlerThatStreamsToASlowDiskLosesNoPiece) {
  LocalJob& job = start(3, {{"ROLLCALL_WINDOW_BYTES", "1MiB"}});
  constexpr Function<int(RRef<PieceSink>)> kFill{"fill"};
  job.each([&](Agent& agent) {
    agent.serve(kFill, [](const RRef<PieceSink>& sink) {
      for (int i = 0; i < 300; ++i) sink.rpc_async(&PieceSink::put, i, kPiece);
      return sink.rpc_sync(&PieceSink::received_in_order);
    });
  });
  const Future<int> to_another = job[1].rpc_async(0, kFill, job[1].remote<PieceSink>(1));
  const Future<int> to_itself = job[1].rpc_async(2, kFill, job[1].remote<PieceSink>(2));
  EXPECT_EQ(wait_all({to_another, to_itself}), (std::vector{300, 300}));
}

TEST_P(Flow, HandlersThatWaitForEachOthersRoomGetOverloaded) {
  LocalJob& job = start(2, {{"ROLLCALL_WINDOW_BYTES", "1"}});
  constexpr Function<void(int)> kBounce{"bounce"};
  job.each([&](Agent& agent) {
    agent.serve(kBounce, [&](int left) {
      if (left > 0) rpc_sync(1 - rank(), kBounce, left - 1);
    });
  });
  EXPECT_ERROR(job[0].rpc_sync(1, kBounce, 3), remote_exception, "could be a deadlock",
               "ROLLCALL_WINDOW_BYTES");
  EXPECT_ERROR(job[0].rpc_sync(0, kBounce, 4), remote_exception, "could be a deadlock");
  job[0].rpc_sync(1, kBounce, 1);
}

TEST_P(Flow, CallsThatHaveStartedTakeNoRoomInTheQueue) {
  LocalJob& job = start(3, {{"ROLLCALL_MAX_QUEUED_BYTES", "1"}});
  const Promise<void> all_have_come;
  job[0].serve(kPush, [&](std::span<const char>) {
    if (++runs == 40) all_have_come.set_value();
    return all_have_come.future();
  });
  std::vector<Future<void>> pushes;
  pushes.reserve(40);
  for (int i = 0; i < 40; ++i) pushes.push_back(job[1 + i % 2].rpc_async(0, kPush, kPiece));
  EXPECT_NO_THROW(wait_all(pushes));
}

TEST_P(Flow, ArgumentsThatAreRefusedTakeNoCredit) {
  LocalJob job(2, [](Options& options) {
    options.transport = GetParam();
    if (options.rank == 0) options.max_call_bytes = 1000;
  });
  job[0].serve(kPush, [](std::span<const char>) {});
  job.join();
  for (const std::vector<char>& large : {std::vector<char>(2000), kPiece}) {
    for (int i = 0; i < 3; ++i) EXPECT_ERROR(job[1].rpc_sync(0, kPush, large), too_large);
  }
  job[1].rpc_sync(0, kPush, {});
}

TEST_P(Flow, LongPollsThatTimeOutFreeTheirRoomAndDoNotHoldUpShutdownForEver) {
  const CapturedLog log;
  const Promise<void> never;
  LocalJob& job = start(2, {{"ROLLCALL_WINDOW_BYTES", "1MiB"}, {"ROLLCALL_PEER_TIMEOUT", "4"}});
  constexpr Function<void(std::span<const char>)> kPoll{"poll"};
  job[0].serve(kPoll, [&](std::span<const char>) {
    ++runs;
    return never.future();
  });
  job[0].serve(kPush, [](std::span<const char>) {});
  while (runs < 30) {
    EXPECT_ERROR(job[1].rpc_sync(to(0).timeout(20ms), kPoll, kPiece), timeout);
    ASSERT_NO_THROW(job[1].rpc_sync(to(0).timeout(20s), kPush, kPiece)) << "after " << runs << " polls";
  }
  job.shutdown();
  EXPECT_TRUE(log.shows({"gave up after 4 s", "of 'poll'"}));
  EXPECT_FALSE(never.future().ready());  // Other callers may share it.
}

TEST_P(Flow, ShutdownWaitsForAResultThatNobodyWantsIfItComesInTime) {
  const Promise<void> late;
  LocalJob& job = start(2);
  job[0].serve(kAct, [&] {
    release.set();
    return late.future().then([this] { runs += is_initialized() ? 1 : 0; });
  });
  const Future<void> call = job[1].rpc_async(0, kAct);
  release.wait();
  call.cancel();
  const std::jthread setter([&] {
    EXPECT_TRUE(comes_true([&] {
      return job[0].stats().time_in_state > 300ms && job[0].stats().state == WorkerState::shutting_down;
    }));
    late.set_value();
  });
  job.shutdown();
  EXPECT_EQ(runs, 1);
}

TEST_P(Flow, AbandonedArgumentsHaveACapForEachFunction) {
  const Promise<void> event;
  LocalJob& job = start(2, {{"ROLLCALL_MAX_QUEUED_BYTES", "500000"}});
  job[0].serve(kPush, [&](std::span<const char>) {
    ++runs;
    return event.future();
  });
  job[0].serve(kAsk, [] { return 7; });
  Future<void> call;
  for (int made = 1; made <= 50; ++made) {
    call = job[1].rpc_async(0, kPush, kPiece);
    ASSERT_TRUE(comes_true([&] { return runs == made || call.ready(); }));
    if (call.ready()) break;
    call.cancel();
  }
  EXPECT_ERROR(call.wait(), overloaded, "'push'", "ROLLCALL_MAX_QUEUED_BYTES");
  EXPECT_GE(runs, 5);
  EXPECT_EQ(job[1].rpc_sync(0, kAsk), 7);
  event.set_value();
  EXPECT_TRUE(
      comes_true([&] { return !fails_with([&] { job[1].rpc_sync(0, kPush, {}); }, ErrorCode::overloaded); }));
}

TEST_P(Flow, CallsThatTimeOutInTheQueueFreeTheirRoomAtOnce) {
  LocalJob& job = start(2, {{"ROLLCALL_WINDOW_BYTES", "300000"}, {"ROLLCALL_HANDLER_THREADS", "1"}});
  Event occupied;
  job[0].serve(kAct, [&] {
    occupied.set();
    release.wait();
  });
  job[0].serve(kPush, [&](std::span<const char>) { ++runs; });
  const Future<void> blocker = job[1].rpc_async(0, kAct);
  occupied.wait();
  for (int i = 0; i < 10; ++i) EXPECT_ERROR(job[1].rpc_sync(to(0).timeout(20ms), kPush, kPiece), timeout);
  EXPECT_TRUE(comes_true([&] { return job[0].stats().oldest_calls.size() == 1; }));
  release.set();
  blocker.wait();
  EXPECT_EQ(runs, 0);
}

std::uint64_t bytes_received_over_tcp() {
  std::uint64_t total = 0;
  for (const int connection : own_connections()) {
    tcp_info info{};
    socklen_t size = sizeof info;
    if (::getsockopt(connection, IPPROTO_TCP, TCP_INFO, &info, &size) == 0) total += info.tcpi_bytes_received;
  }
  return total;
}

TEST_P(Flow, ResultsThatAreCancelledAreDroppedEvenHalfWay) {
  constexpr int kCalls = 200;
  const auto result = Buffer<char>::copy_of(std::vector<char>(32 << 20, 'x'));
  std::atomic<int> freed{0};
  LocalJob& job = start(2, {{"ROLLCALL_WINDOW_BYTES", "16GiB"}});
  constexpr Function<Buffer<char>()> kProduce{"produce"};
  job[0].serve(kProduce, [&] {
    ++runs;
    return Buffer<char>::adopt(result, std::shared_ptr<const void>(&result, [&](const void*) { ++freed; }));
  });
  std::vector<Future<Buffer<char>>> calls(kCalls);
  for (auto& call : calls) call = job[1].rpc_async(0, kProduce);
  ASSERT_TRUE(comes_true([&] { return runs == kCalls; }));
  for (const auto& call : calls) call.cancel();
  EXPECT_TRUE(std::ranges::equal(job[1].rpc_sync(0, kProduce), result));
  EXPECT_TRUE(comes_true([&] { return freed == kCalls + 1; }));
  EXPECT_LT(bytes_received_over_tcp(), kCalls * result.size() / 2);
}

}  // namespace
}  // namespace rollcall::test
