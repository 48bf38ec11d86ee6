// Memory and descriptors under pressure.
#include <array>

#include "cluster.h"
#include "net/socket.h"

namespace rollcall::test {
namespace {

class Pressure : public testing::TestWithParam<std::string> {
 protected:
  const Environment transport{{"ROLLCALL_TRANSPORT", GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(Transport, Pressure, testing::Values("auto", "tcp", "capnp"),
                         [](const auto& info) { return info.param; });

TEST_P(Pressure, AFloodSlowsItsSenderAndMemoryStaysBounded) {
  Cluster job(2,
              transport + Environment{{"ROLLCALL_WINDOW_BYTES", "4MiB"}, {"ROLLCALL_HANDLER_THREADS", "1"}});
  job.join();
  const std::array before{job[0].status("VmHWM"), job[1].status("VmHWM")};
  const int flood = job[0].start("flood 1");
  job[1].await("being pushed to");
  EXPECT_TRUE(job[0].ask("call 1").is_ok());
  EXPECT_TRUE(job[0].answer(flood).is_ok());
  if (!kSanitized) {  // Sanitizers hold freed memory back.
    for (const int rank : {0, 1}) EXPECT_LT(job[rank].status("VmHWM") - before[rank], 32 << 10) << "KiB";
  }
  EXPECT_TRUE(job.works_to_the_end());
}

TEST_P(Pressure, ACallerOutOfDescriptorsSaysSoAtOnceAndBlamesNobody) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  for (const int spare : {0, 1, 2}) {
    Cluster job(3, transport);
    job.join();
    ASSERT_TRUE(job[0].ask("call 1").is_ok());  // Its last connections of joining are there by now.
    job[1].ask(concat("hog ", spare));
    const Stopwatch clock;
    const Answer answer = job[1].ask("call 2");
    if (spare < 2) {
      EXPECT_TRUE(answer.is("unavailable", {"'worker2'", "ulimit -n"}));
    } else {
      EXPECT_TRUE(answer.is_ok());  // One for the watch and one for the calls.
    }
    EXPECT_TRUE(clock.is_within(1s));
    job[1].ask("release");
    EXPECT_TRUE(job.works_to_the_end());
  }
}

TEST_P(Pressure, ACalleeOutOfDescriptorsSaysSoSleepsAndAcceptsAgain) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  Cluster job(3, transport);
  job.join();
  EXPECT_TRUE(job[0].ask("call 2").is_ok());
  job[2].ask("hog 0");
  const int call = job[1].start("call 2");
  job[2].await("ulimit -n");
  const Duration before = job[2].cpu_time();
  std::this_thread::sleep_for(500ms);
  EXPECT_LT(job[2].cpu_time() - before, 50ms);
  EXPECT_EQ(job[2].count("ulimit -n"), 1);
  EXPECT_TRUE(job[0].ask("call 2").is_ok());
  job[2].ask("release");
  EXPECT_TRUE(job[1].answer(call).is_ok());
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(Descriptors, ThatACalleeLacksOnlyForItsSharedMemoryDelayTheCall) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  Cluster job(3, {{"ROLLCALL_TRANSPORT", "shm"}, {"ROLLCALL_LOG", "debug"}});
  job.join();
  ASSERT_TRUE(job[0].ask("call 2").is_ok());
  job[2].ask("hog 2");  // Enough to accept the ping and the lane.
  const int call = job[1].start("call 2");
  job[2].await("cannot create shared memory");
  job[2].ask("release");
  EXPECT_TRUE(job[1].answer(call).is_ok());
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(Descriptors, ThatRunOutAtAnyStepOfJoiningGiveAClearError) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  Cluster job(1);
  Worker& worker = job.add(0);
  for (int spare = 0;; ++spare) {
    ASSERT_LT(spare, 100);
    worker.ask(concat("hog ", spare));
    const Answer answer = worker.ask("join");
    if (answer.is_ok()) break;
    ASSERT_TRUE(answer.is("unavailable")) << "with " << spare;
    EXPECT_TRUE(answer.is("unavailable", {"ulimit -n"}) || answer.is("unavailable", {"Too many open files"}))
        << answer.text;
    worker.ask("release");
  }
}

TEST(Strangers, AreHungUpOnWhileMemoryStaysFlatAndTheJobGoesOn) {
  Cluster job(2, {{"ROLLCALL_HANDSHAKE_TIMEOUT", kSanitized ? "3" : "1"}});
  job.join();
  const std::vector<std::string> openings{
      "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", std::string(8, '\xff'),  // Four billion segments.
      std::string("\0\0\0\0\xff\xff\xff\x07", 8),                                  // A message of 1 GiB.
      "ROLLCALL" + std::string("\0\0\0\0\xff\xff\xff\x07", 8),                     // A handshake of 1 GiB.
  };
  const long before = job[0].status("VmHWM");
  for (const int port : {job.master_port(), job.port_of(0)}) {
    const detail::Fd silent = connect_to(port);
    const detail::Fd halting = connect_to(port);
    detail::send_some(halting.get(), "ROLL", 4);
    for (int round = 0; round < 50; ++round) {
      for (const std::string& opening : openings) {
        const detail::Fd connection = connect_to(port);
        detail::send_some(connection.get(), opening.data(), opening.size());
        ASSERT_TRUE(is_hung_up_on(connection)) << detail::quote(opening);
      }
    }
    EXPECT_TRUE(is_hung_up_on(silent));
    EXPECT_TRUE(is_hung_up_on(halting));
  }
  if (!kSanitized) {
    EXPECT_LT(job[0].status("VmHWM") - before, 4 << 10) << "KiB";
  }
  EXPECT_TRUE(job.works_to_the_end());
}

}  // namespace
}  // namespace rollcall::test
