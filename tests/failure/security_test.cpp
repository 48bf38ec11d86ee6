// Who gets in.
#include <poll.h>

#include "cluster.h"
#include "forwarder.h"
#include "net/handshake.h"

namespace rollcall::test {
namespace {

const std::string kToken = "correct horse battery staple";
const Environment kWithToken{{"ROLLCALL_TOKEN", kToken}};

// The failure with which a worker's port answers a handshake, as "code: text".
std::string refusal_at(int port, const std::string& token, const detail::Greeting& greeting) {
  const detail::Fd connection = connect_to(port);
  auto handshake = detail::Handshake::client({token}, greeting);
  while (handshake.wanted() > 0) {
    const std::string output = handshake.take_output();
    if (!output.empty()) detail::send_some(connection.get(), output.data(), output.size());
    std::string input(handshake.wanted(), '\0');
    detail::wait_until_ready(connection.get(), POLLIN, detail::deadline_after(kPatience));
    input.resize(detail::receive_some(connection.get(), input.data(), input.size()));
    handshake.feed(input);
  }
  if (!handshake.failure()) return "none";
  EXPECT_TRUE(is_hung_up_on(connection));
  return concat(to_string(handshake.failure()->code()), ": ", handshake.failure()->what());
}

TEST(AToken, ThatIsWrongOrMissingKeepsAProcessOutAndHarmsNobody) {
  Cluster job(2, kWithToken);
  const int master = job.add(0).start("join");
  job.add(1);
  for (const char* token : {"another", ""}) {
    for (const int rank : {1, 0}) {
      const Stopwatch clock;
      EXPECT_TRUE(
          job.add(rank, {{"ROLLCALL_TOKEN", token}}).ask("join").is("unauthenticated", {"ROLLCALL_TOKEN"}));
      EXPECT_TRUE(clock.is_within(2s));
    }
  }
  EXPECT_TRUE(job[1].ask("join").is_ok());
  EXPECT_TRUE(job[0].answer(master).is_ok());
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(AToken, IsDemandedOfTheStoreToo) {
  Cluster job(1, {}, StoreHost::separate);
  EXPECT_TRUE(job.add(0, kWithToken).ask("join").is("unauthenticated", {"only the client has a token"}));
}

TEST(AToken, IsNeededForControlConnectionsAndLanes) {
  Cluster job(2, kWithToken);
  job.join();
  for (const auto purpose : {detail::Purpose::control, detail::Purpose::lane}) {
    const detail::Greeting greeting{purpose, "some job", 0};
    EXPECT_TRUE(refusal_at(job.port_of(1), "another", greeting).starts_with("unauthenticated"));
    EXPECT_TRUE(refusal_at(job.port_of(1), "", greeting).starts_with("unauthenticated"));
    EXPECT_TRUE(refusal_at(job.port_of(1), kToken, greeting).starts_with("join_conflict"));
  }
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(AToken, NeverCrossesTheWireOrReachesALog) {
  for (const char* transport : {"tcp", "capnp"}) {
    Cluster job(2, kWithToken + Environment{{"ROLLCALL_LOG", "trace"}, {"ROLLCALL_TRANSPORT", transport}});
    const Forwarder store(job.master_port());
    const ForwardedPort first;
    const ForwardedPort second;
    job.add(0, first.variables());
    job.add(1, second.variables() + Environment{{"ROLLCALL_MASTER", store.endpoint()}});
    job.join();
    EXPECT_TRUE(job.works_to_the_end());
    for (const Forwarder* wire : {&store, &first.forwarder, &second.forwarder}) {
      EXPECT_NE(wire->traffic().find(detail::kHandshakeMagic), std::string::npos);
      EXPECT_EQ(wire->traffic().find(kToken), std::string::npos);
    }
    for (const int rank : {0, 1}) EXPECT_EQ(job[rank].count(kToken), 0);
  }
}

TEST(AForwarder, InFrontOfOneFixedPortCarriesLanesAndHidesNoDeath) {
  Cluster job(2, {{"ROLLCALL_TRANSPORT", "tcp"}});
  const ForwardedPort port;
  job.add(1, port.variables());
  job.join();
  const int push = job[0].start("push 1");
  job[1].await("being pushed to");
  EXPECT_GT(port.forwarder.traffic().size(), 1U << 20);
  job[1].signal(SIGKILL);
  const Stopwatch clock;
  EXPECT_TRUE(job[0].answer(push).blames(1));
  EXPECT_TRUE(clock.is_within(kToNoticeDeath));
}

TEST(AnotherJob, OnAReusedPortIsNotTakenForTheWorkerThatHadIt) {
  for (const Environment& token : {Environment(), kWithToken}) {
    const ReservedPort port;
    const Environment on_that_port{{"ROLLCALL_WORKER_ENDPOINT", port.endpoint()}};
    Cluster old_job(2, token);
    old_job.add(1, on_that_port);
    old_job.join();
    old_job[0].freeze();  // So that it does not see the port empty.
    old_job[1].signal(SIGKILL);
    old_job[1].wait();
    Cluster new_job(2, token);
    new_job.add(1, on_that_port);
    new_job.join();
    old_job[0].signal(SIGCONT);
    EXPECT_TRUE(old_job[0].ask("hold 1").is("worker_lost", {"'worker1'", "another job"}));
    EXPECT_EQ(new_job[1].count("holding"), 0);
    EXPECT_TRUE(new_job.works_to_the_end());
  }
}

TEST(AnotherJob, IsTurnedAwayFromAMastersPort) {
  Cluster job(2, {{"ROLLCALL_RUN_ID", "ours"}});
  const int master = job.add(0).start("join");
  job.add(1);
  EXPECT_TRUE(job.add(1, {{"ROLLCALL_RUN_ID", "theirs"}}).ask("join").is("join_conflict", {"another job"}));
  EXPECT_TRUE(job[1].ask("join").is_ok());
  EXPECT_TRUE(job[0].answer(master).is_ok());
}

TEST(ALoopbackMaster, KeepsEveryListeningSocketOnLoopbackAndNeedsNoWarning) {
  REQUIRE_PROGRAMS("ss");
  Cluster job(2);
  job.join();
  ASSERT_TRUE(job.all_do("call 1"));
  Process listing(
      {find_program("ss"), "--no-header", "--listening", "--numeric", "--tcp", "--udp", "--processes"});
  ASSERT_EQ(listing.wait(), 0);
  const std::string sockets = listing.output();
  int found = 0;
  for (const std::string_view line : detail::split(sockets, '\n')) {
    for (const int rank : {0, 1}) {
      if (line.find(concat("pid=", job[rank].pid(), ',')) == std::string::npos) continue;
      ++found;
      EXPECT_NE(line.find(" 127.0.0.1:"), std::string::npos) << line;
    }
  }
  EXPECT_EQ(found, 3) << sockets;  // The store and two workers.
  EXPECT_EQ(job[0].count("without a token"), 0);
}

}  // namespace
}  // namespace rollcall::test
