// What a job costs each worker, counted at two sizes.

#include <gtest/gtest.h>
#include <rollcall/store.h>

#include <algorithm>
#include <deque>
#include <set>
#include <sstream>

#include "base/text.h"
#include "membership/records.h"
#include "support/process.h"

namespace rollcall::test {
namespace {

using detail::Clock;
using detail::concat;
using namespace std::chrono_literals;

constexpr int kSmall = 6;
constexpr int kLarge = 72;  // Rank 1 has 32 children in the watch tree, and rank 2 has 7.

struct Census {
  int connections = 0;
  int threads = 0;
  int packets = 0;
};

class CountedJob {
 public:
  explicit CountedJob(int size) {
    for (int rank = 0; rank < size; ++rank) {
      workers_.emplace_back(
          std::vector{built_program("counting_worker"), store_.endpoint()},
          Environment{{"ROLLCALL_RANK", concat(rank)}, {"ROLLCALL_WORLD_SIZE", concat(size)}});
    }
  }

  /// The different numbers of store requests that a step took, among all workers but rank 0.
  std::set<int> requests_for(const std::string& step) {
    for (Process& worker : workers_) {
      if (step != "join") worker.tell(step);
    }
    std::set<int> counts;
    for (Process& worker : workers_) {
      const int count = std::stoi(worker.await(step + ": "));
      if (&worker != &workers_[0]) counts.insert(count);
    }
    return counts;
  }

  Census census(int rank) {
    const std::string label = concat("census ", ++censuses_);
    workers_[rank].tell(label);
    Census census;
    std::istringstream(workers_[rank].await(label + ": ")) >> census.connections >> census.threads >>
        census.packets;
    return census;
  }

  /// Connections open and close in the background for a moment after joining.
  Census census_once_connected(int rank, int connections) {
    for (const auto deadline = Clock::now() + 10s;; std::this_thread::sleep_for(10ms)) {
      const Census now = census(rank);
      if (now.connections == connections || Clock::now() > deadline) return now;
    }
  }

  Store::Keys keys_left() { return store_.list_keys(); }

 private:
  TcpStore store_{{.endpoint = "127.0.0.1:0", .is_master = true}};
  std::deque<Process> workers_;
  int censuses_ = 0;
};

int neighbours_of(int rank, int size) { return (rank > 0 ? 1 : 0) + std::clamp(size - 1 - 32 * rank, 0, 32); }

TEST(Scale, StoreRequestsPerWorkerDoNotGrow) {
  CountedJob small(kSmall);
  CountedJob large(kLarge);
  for (const char* step : {"join", "barrier", "shutdown"}) {
    const std::set<int> few = small.requests_for(step);
    ASSERT_EQ(few.size(), 1U) << step;
    EXPECT_GE(*few.begin(), 2) << step;
    EXPECT_LE(*few.begin(), 8) << step;
    EXPECT_EQ(large.requests_for(step), few) << step;
  }
  EXPECT_EQ(large.keys_left(), Store::Keys{"rollcall/master"});  // The announcement, marked as ended.
}

TEST(Scale, ConnectionsThreadsAndHeartbeatsFollowTheWatchTreeAlone) {
  std::vector<int> most_threads;
  for (const int size : {kSmall, kLarge}) {
    CountedJob job(size);
    job.requests_for("join");
    std::vector<Census> before;
    const auto start = Clock::now();
    for (int rank = 0; rank < size; ++rank) {
      // One to the store, and one each way with each neighbour.
      const int expected = 1 + 2 * neighbours_of(rank, size);
      before.push_back(job.census_once_connected(rank, expected));
      ASSERT_EQ(before.back().connections, expected) << rank << " of " << size;
    }
    most_threads.push_back(std::ranges::max(before, {}, &Census::threads).threads);

    std::this_thread::sleep_for(3s);
    for (int rank = 0; rank < size; ++rank) {
      const int packets = job.census(rank).packets - before[rank].packets;
      // A beat a second with each neighbour: a ping, its release, and the answer to the other's. Three more
      // allow for one at each end of the span, and for the handshake.
      const double beats = Duration(Clock::now() - start).count() + 3;
      EXPECT_GT(packets, 0) << rank << " of " << size;
      EXPECT_LE(packets, 3 * beats * neighbours_of(rank, size)) << rank << " of " << size;
    }
    job.requests_for("shutdown");
  }
  EXPECT_LE(most_threads[1], most_threads[0]);
}

TEST(Scale, TheTableTakesSixteenBytesAWorker) {
  std::vector<detail::Member> members;
  for (int rank = 0; rank < 10240; ++rank) {
    const std::string ip = concat("10.0.0.", rank / 64);
    members.push_back({{concat("worker", rank), rank, ip, 65535 - rank}, 10240, ip, ip, 1, rank + 7U});
  }
  members[0].info.name = "worker1";
  members[1].info.name = "ps";
  members[70].info.ip = "::1";
  const std::string table = detail::encode_table(members);
  EXPECT_LT(table.size(), 16.5 * 10240);
  const auto roster = detail::decode_table(table, 130);
  EXPECT_TRUE(std::ranges::equal(roster->workers(), members, {}, {}, &detail::Member::info));
  EXPECT_EQ(roster->host_rank(), 2);
  EXPECT_TRUE(detail::table_holds(table, members[130]));
  EXPECT_THROW(detail::decode_table(table, 10240), Error);
}

}  // namespace
}  // namespace rollcall::test
