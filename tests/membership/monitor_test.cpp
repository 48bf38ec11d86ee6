// What counts as evidence that one peer is gone. tests/sim has whole jobs.
#include "membership/monitor.h"

#include <gtest/gtest.h>

namespace rollcall::detail {
namespace {

using namespace std::chrono_literals;

class AMonitor : public testing::Test {
 protected:
  AMonitor() {
    ping();
    monitor.note_answer(last_ping, now);
    now += 1s;
  }

  void ping() { monitor.note_ping(++last_ping, now); }

  void fail(PingFailure cause) {
    ping();
    monitor.note_failure({0, last_ping, cause, "the test says so"}, now);
  }

  void refuse_for(Monitor::Time time) {
    const Monitor::Time end = now + time;
    for (fail(PingFailure::refused); now < end; fail(PingFailure::refused)) now += 50ms;
  }

  Monitor::Time now{};
  std::uint64_t last_ping = 0;
  Monitor monitor{{}, 30s, now};
};

TEST_F(AMonitor, NeedsSilenceForTheWholeTimeout) {
  ping();
  EXPECT_FALSE(monitor.is_suspect(now + 9s));
  EXPECT_TRUE(monitor.is_suspect(now + 10s));
  EXPECT_FALSE(monitor.is_gone(now + 29s));
  EXPECT_TRUE(monitor.is_gone(now + 30s));
}

TEST_F(AMonitor, RedialsOnlyOnceThePeerIsSuspect) {
  ping();
  EXPECT_FALSE(monitor.is_ping_due(now + 9s));
  ASSERT_TRUE(monitor.is_ping_due(now += 10s));
  ping();
  EXPECT_TRUE(monitor.is_ping_due(now + 1s));
}

TEST_F(AMonitor, TakesAnOrderlyCloseAndARefusalAsProof) {
  fail(PingFailure::closed);
  EXPECT_FALSE(monitor.is_gone(now));
  fail(PingFailure::refused);
  EXPECT_TRUE(monitor.is_gone(now));
}

TEST_F(AMonitor, NeedsHalfASecondOfRefusalsAfterAReset) {
  fail(PingFailure::broken);
  refuse_for(450ms);
  EXPECT_FALSE(monitor.is_gone(now));
  refuse_for(50ms);
  EXPECT_TRUE(monitor.is_gone(now));
}

TEST_F(AMonitor, DoesNotAddUpRefusalsThatAreFarApart) {
  for (int burst = 0; burst < 5; ++burst, now += 1s) {
    refuse_for(200ms);
    EXPECT_FALSE(monitor.is_gone(now));
  }
}

TEST_F(AMonitor, GivesAPeerThatLivesBehindAFirewallTheWholeTimeout) {
  refuse_for(2s);
  monitor.note_sign_of_life(now);
  refuse_for(29s);
  EXPECT_TRUE(monitor.is_unreachable(now));
  EXPECT_FALSE(monitor.is_gone(now));
  EXPECT_TRUE(monitor.is_gone(now + 1s));
}

TEST_F(AMonitor, ConcludesNothingWhileItCannotLook) {
  for (int second = 0; second < 60; ++second, now += 1s) fail(PingFailure::no_resources);
  EXPECT_FALSE(monitor.is_suspect(now));
}

TEST_F(AMonitor, TrustsItsOwnLastAnswerOverAReportOfLongerSilence) {
  monitor.note_suspicion({.silence = 60s}, now);
  ping();
  EXPECT_FALSE(monitor.is_gone(now + 28s));
  EXPECT_TRUE(monitor.is_gone(now + 29s));
}

}  // namespace
}  // namespace rollcall::detail
