#include <atomic>
#include <sstream>
#include <thread>

#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;

int own_rank() { return rank(); }
ROLLCALL_REGISTER(own_rank);

constexpr Function<int()> kCount{"count"};

TEST(Lifecycle, WithNoSettingsAProgramIsAJobOfOneThatCanJoinAgain) {
  EXPECT_ERROR(rpc_sync(0, own_rank), not_initialized, "init_rpc");
  EXPECT_ERROR(shutdown(), not_initialized, "init_rpc");
  serve(kCount, [] { return world_size(); });
  init_rpc();
  EXPECT_EQ(get_current_worker_info().name, "worker0");
  EXPECT_EQ(get_current_worker_info().ip, "127.0.0.1");
  EXPECT_TRUE(is_initialized() && is_master() && is_local_master() && is_alive(0));
  EXPECT_EQ(rpc_sync("worker0", kCount), 1);
  EXPECT_ERROR(init_rpc(), invalid_argument, "already");
  barrier();
  shutdown();
  EXPECT_FALSE(is_initialized());
  EXPECT_ERROR(rank(), not_initialized, "rank()");

  init_rpc("solo", 0, 1);
  EXPECT_ERROR(rpc_sync("solo", kCount), unknown_function, "'count'");
  shutdown();
}

TEST(Lifecycle, AScopeStopsItsHandlersBeforeWhatTheyCapturedDies) {
  Event started;
  bool returned = false;
  {
    const Scope scope({.name = "scoped"});
    serve(kCount, [&] {
      started.set();
      while (!this_call().cancelled()) std::this_thread::sleep_for(1ms);
      return returned = true;
    });
    rpc_async("scoped", kCount);
    started.wait();
  }
  EXPECT_TRUE(returned);
  EXPECT_FALSE(is_initialized());
}

TEST(Lifecycle, AFieldBeatsItsVariableAndBadSettingsAreNamed) {
  const ScopedEnvironment environment({{"ROLLCALL_NAME", " 参数 \r"}, {"ROLLCALL_TRANSPORT", "TCP"}});
  for (const auto& [field, expected] : {std::pair{"", "参数"}, {"ps", "ps"}}) {
    const Scope scope({.name = field});
    EXPECT_EQ(get_worker_info(0).name, expected);
  }
  EXPECT_ERROR(init_rpc("a\nb"), invalid_argument, "name", "a\\x0ab");
  EXPECT_ERROR(init_rpc(std::string(257, 'n')), invalid_argument, "256 bytes");
  EXPECT_ERROR(init_rpc({.rank = 4, .world_size = 4}), invalid_argument, "rank", "4");
  EXPECT_ERROR(init_rpc({.worker_endpoint = "127.0.0.1"}), invalid_argument, "worker_endpoint", "no port");
  EXPECT_ERROR(init_rpc({.transport = "udp"}), invalid_argument, "transport", "udp");
  EXPECT_ERROR(init_rpc({.handler_threads = 0}), invalid_argument, "handler_threads");
  const ScopedEnvironment timeout(Environment{{"ROLLCALL_PEER_TIMEOUT", "soon"}});
  EXPECT_ERROR(init_rpc(), invalid_argument, "ROLLCALL_PEER_TIMEOUT", "soon");
}

TEST(Lifecycle, TwoFunctionsUnderOneNameAreAnError) {
  // Registration cannot be undone, so it happens in another process.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto join_with_a_clash = [] {
    detail::register_function(
        "own_rank", +[] { return 0; });
    std::_Exit(fails_with([] { init_rpc(); }, ErrorCode::invalid_argument, {"'own_rank'"}) ? 0 : 1);
  };
  EXPECT_EXIT(join_with_a_clash(), testing::ExitedWithCode(0), "");
}

TEST(Lifecycle, EveryWorkerSeesTheSameTable) {
  LocalJob job(3, [](Options& options) { options.name = *options.rank == 1 ? "ps" : ""; });
  job.join();
  const std::vector<WorkerInfo> workers = job[0].get_all_worker_infos();
  ASSERT_EQ(workers.size(), 3U);
  std::ostringstream printed;
  printed << workers[1];
  EXPECT_EQ(printed.str(),
            "{name: ps, rank: 1, ip: 127.0.0.1, port: " + std::to_string(workers[1].port) + "}");
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(job[rank].get_all_worker_infos(), workers);
    EXPECT_EQ(job[rank].get_worker_info("worker2"), workers[2]);
    EXPECT_EQ(job[rank].local_rank(), rank);
    EXPECT_EQ(job[0].rpc_sync(rank, own_rank), rank);
  }
  EXPECT_EQ(job[0].transport_to(1), "shm");
  EXPECT_ERROR(job[0].get_worker_info(-1), unknown_worker, "-1");
  Agent moved = std::move(job[2]);
  EXPECT_EQ(moved.rpc_sync(0, own_rank), 0);
  job[2] = std::move(moved);
}

TEST(Lifecycle, ADuplicateNameFailsEveryWorker) {
  LocalJob job(3, [](Options& options) { options.name = *options.rank == 0 ? "ps" : "twin"; });
  job.each([](Agent& agent) {
    EXPECT_ERROR(agent.join(), join_conflict, "duplicate name 'twin'", "rank 1", "rank 2");
  });
}

TEST(Lifecycle, NobodyPassesABarrierBeforeAllHaveArrived) {
  LocalJob job(4);
  job.join();
  std::atomic<int> arrivals{0};
  job.each([&](Agent& agent) {
    for (int round = 1; round <= 50; ++round) {
      ++arrivals;
      agent.barrier();
      ASSERT_GE(arrivals, 4 * round);
    }
  });
}

TEST(Lifecycle, ABarrierThatMeetsAShutdownSaysSo) {
  for (const int leaver : {0, 1}) {
    LocalJob job(3);
    job.join();
    job.each([&](Agent& agent) {
      if (agent.rank() != leaver) {
        EXPECT_ERROR(agent.barrier(), unavailable, "worker" + std::to_string(leaver), "shutdown()");
      }
      agent.shutdown();
    });
  }
}

TEST(Lifecycle, ShutdownWaitsForAHandlerThatNobodyWaitsForAndThenShutsTheApplicationOut) {
  LocalJob job(2);
  Event started;
  Event release;
  std::atomic<int> nested{-1};
  job[1].serve(kCount, [&] {
    EXPECT_ERROR(shutdown(), invalid_argument, "handler");
    started.set();
    release.wait();
    return nested = rpc_sync(0, own_rank);
  });
  job.join();
  const Future<int> call = job[0].rpc_async(1, kCount);
  started.wait();
  call.cancel();
  auto leaving = std::async(std::launch::async, [&] { job.shutdown(); });
  while (!fails_with([&] { job[0].rpc_sync(1, own_rank); }, ErrorCode::not_initialized, {"shutdown()"})) {
  }
  EXPECT_EQ(leaving.wait_for(20ms), std::future_status::timeout);
  release.set();
  leaving.get();
  EXPECT_EQ(nested, 0);
}

TEST(Lifecycle, ALateCallbackHearsOfEarlierLossesAndARemovedOneOfNone) {
  LocalJob job(3);
  job.join();
  std::atomic<int> removed_ran{0};
  job[0].remove_callback(job[0].on_worker_lost([&](const WorkerInfo&) { ++removed_ran; }));
  const Promise<int> early;
  job[0].on_worker_lost([early](const WorkerInfo& lost) { early.set_value(lost.rank); });
  job.drop(2);
  EXPECT_EQ(early.future().wait(), 2);
  const Promise<int> late;
  job[0].on_worker_lost([late](const WorkerInfo& lost) { late.set_value(lost.rank); });
  EXPECT_EQ(late.future().wait(), 2);
  in_parallel(2, [&](int rank) { job[rank].shutdown({.allow_lost = true}); });
  EXPECT_EQ(removed_ran, 0);
}

TEST(Lifecycle, JobsWithTheSameNamesShareAStoreAtOnce) {
  const TcpStore store({.endpoint = "127.0.0.1:0", .is_master = true});
  in_parallel(3, [&](int number) {
    LocalJob job(2 + number, [&](Options& options) {
      options.master_endpoint = "tcp://" + store.endpoint() + "?hosted=true";
      options.run_id = "job" + std::to_string(number);
    });
    job[1].serve(kCount, [number] { return number; });
    job.join();
    job.each(&Agent::barrier);
    EXPECT_EQ(job[0].rpc_sync("worker1", kCount), number);
    job.shutdown();
  });
}

TEST(Lifecycle, AJobInAGivenStoreLeavesOnlyItsEndedAnnouncementEvenWithATableInChunks) {
  const auto store = std::make_shared<MemoryStore>(StoreLimits{.value_bytes = 400});
  LocalJob job(6, [&](Options& options) {
    options.master_endpoint.clear();
    options.store = store;
  });
  for (int round = 0; round < 3; ++round) {
    job.join();
    job.each(&Agent::barrier);
    EXPECT_EQ(job[5].rpc_sync(3, own_rank), 3);
    job.shutdown();
    EXPECT_EQ(store->list_keys(), Store::Keys{"rollcall/master"});
  }
}

}  // namespace
}  // namespace rollcall::test
