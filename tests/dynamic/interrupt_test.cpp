// What else a binding needs: waits that it can end, and the log's lines.
#include <rollcall/interrupt.h>
#include <rollcall/log.h>

#include "base/log.h"
#include "support/errors.h"
#include "support/job.h"

namespace rollcall::test {
namespace {

TEST(Interrupts, EndEachKindOfWaitAndLeaveTheWorkerUsable) {
  constexpr Function<int()> kLater{"later"};
  const Promise<int> later;
  LocalJob job(2, [](Options& options) { options.window_bytes = 4096; });
  job[1].serve(kLater, [&] { return later.future(); });
  job.join();
  std::vector<Future<int>> calls;
  {
    const InterruptCheck check([] { return true; });
    EXPECT_ERROR(job[0].rpc_sync(1, kLater), cancelled, "interrupted");
    std::array numbers{1};
    EXPECT_ERROR(job[0].all_reduce(numbers), cancelled, "interrupted");
    EXPECT_ERROR(job[0].regroup("g"), cancelled, "interrupted");
    // Calls start until the window is full, and the next one is interrupted while it waits for room.
    while (calls.empty() || !calls.back().ready()) calls.push_back(job[0].rpc_async(1, kLater));
    EXPECT_ERROR(calls.back().get(), cancelled, "interrupted");
    EXPECT_ERROR(calls.front().wait(), cancelled, "interrupted");
  }
  later.set_value(7);
  EXPECT_EQ(calls.front().get(), 7);
  std::array numbers{1};
  EXPECT_ERROR(job[1].all_reduce(numbers), cancelled, "rank 0 cancelled it");
}

TEST(LogHandlers, GetTheWantedLinesOnAnotherThread) {
  static const Promise<std::pair<std::string, std::thread::id>> first;
  set_log_handler(
      [](LogLevel, std::string_view line) {
        return first.set_value({std::string(line), std::this_thread::get_id()});
      },
      LogLevel::info);
  detail::log_debug("too low");
  detail::log_info("a\nb");
  const auto [line, thread] = first.future().wait();
  EXPECT_EQ(line, "a\\x0ab");
  EXPECT_NE(thread, std::this_thread::get_id());
  flush_log();
  set_log_handler(nullptr);
}

}  // namespace
}  // namespace rollcall::test
