// What TCP connections do when the network, or the whole job, pauses for a while.
#include <netinet/in.h>
#include <poll.h>

#include <deque>
#include <future>

#include "cluster.h"
#include "net/connection.h"
#include "net/socket.h"
#include "store/proxy/proxy.h"
#include "store/redial.h"
#include "support/connections.h"
#include "support/errors.h"

namespace rollcall::test {
namespace {

constexpr Duration kToGoOn{2};

// Runs in the test's own network namespace.
std::string run_script(const std::string& script) {
  Process shell({"sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; " + script});
  if (shell.wait() != 0) throw std::runtime_error(concat(script, " failed:\n", shell.output()));
  return shell.output();
}

std::string filter_script(const std::string& rules, const std::string& sets = "") {
  return concat("nft 'table inet faults { ", sets, " chain in { type filter hook input priority 0; ", rules,
                "; }; }'");
}

// Before Linux 6.15 nothing caps the back-off between retransmissions.
std::string lack_of_capped_back_off() {
  return std::filesystem::exists("/proc/sys/net/ipv4/tcp_rto_max_ms") ? ""
                                                                      : "this kernel has no TCP_RTO_MAX_MS";
}

// A store, and one client of each kind. They reach it at 127.0.0.2, so that rules can tell their packets from
// those of the master's own client.
struct DistantStore {
  explicit DistantStore(Duration silence_timeout)
      : options{.endpoint = "127.0.0.2:29500", .token = "", .silence_timeout = silence_timeout} {}

  static void cut_off() { run_script(filter_script("ip saddr 127.0.0.2 drop; ip daddr 127.0.0.2 drop")); }
  static void heal() { run_script("nft delete table inet faults"); }

  std::vector<std::shared_ptr<Store>> connect() const {
    return {std::make_shared<TcpStore>(options),
            std::make_shared<C10dStore>(
                C10dStoreOptions{.endpoint = options.endpoint, .silence_timeout = options.silence_timeout}),
            connect_by_proxy()};
  }

  static std::shared_ptr<Store> connect_by_proxy() {
    return std::make_shared<TcpStore>(TcpStoreOptions{.endpoint = "unix:proxy"});
  }

  const TcpStoreOptions options;
  TcpStore master{{.endpoint = "0.0.0.0:29500", .is_master = true}};
  const detail::StoreProxy proxy{"proxy", options};
};

TEST(AnIdleStoreConnection, OutlivesAFirewallThatForgetsIdleOnes) {
  REQUIRE_PROGRAMS("nft")
  REQUIRE_OWN_LOOPBACK();
  run_script(
      filter_script("ip daddr != 127.0.0.2 accept; tcp flags == syn update @known { tcp sport } accept; "
                    "tcp sport @known update @known { tcp sport } accept; drop",
                    "set known { type inet_service; flags dynamic, timeout; timeout 3s; };"));
  const DistantStore store(3s);
  const auto clients = store.connect();
  std::this_thread::sleep_for(5s);
  for (const auto& client : clients) EXPECT_NO_THROW(client->set("k", "v"));
}

TEST(AnOutage, DelaysStoreRequestsAndRepliesNoLongerThanItLasts) {
  REQUIRE_PROGRAMS("nft")
  REQUIRE_OWN_LOOPBACK();
  SKIP_FOR_LACK_OF(lack_of_capped_back_off())
  DistantStore store(60s);
  const auto writers = store.connect();
  const auto readers = store.connect();
  std::vector<std::future<void>> calls;
  calls.push_back(std::async(std::launch::async, [&] { readers[0]->get("late"); }));
  await_condition("the get", [&] { return store.master.server_stats().pending_waits == 1; });
  DistantStore::cut_off();
  store.master.set("late", "v");
  for (const auto& writer : writers)
    calls.push_back(std::async(std::launch::async, [&] { writer->set("k", "v"); }));
  std::this_thread::sleep_for(7500ms);
  DistantStore::heal();
  const Stopwatch clock;
  for (auto& call : calls) call.get();
  EXPECT_TRUE(clock.is_within(kToGoOn));
}

// Rank 1's packets to rank 2 vanish, and rank 3 has no route to it. The outage outlasts the 14 s in which a
// kernel with a capped back-off uses up its retries.
TEST(AnOutage, DelaysCallsAndRepliesNoLongerThanItLasts) {
  REQUIRE_NETWORK();
  SKIP_FOR_LACK_OF(lack_of_capped_back_off())
  const Network network(4);
  std::deque<Cluster> jobs;
  std::vector<std::pair<Worker*, int>> calls;
  for (const char* transport : {"tcp", "capnp"}) {
    Cluster& job = jobs.emplace_back(
        network, 4,
        Environment{{"ROLLCALL_TRANSPORT", transport},
                    {"ROLLCALL_PEER_TIMEOUT", "40"},
                    {"ROLLCALL_MASTER", concat(Network::address(0), ':', 29500 + jobs.size())}});
    job.join();
    for (const int rank : {1, 3}) ASSERT_TRUE(job[rank].ask("call 2").is_ok());
    calls.emplace_back(&job[2], job[2].start("hold 1"));
    job[1].await("holding");
  }
  network.partition(1, 2);
  network.shell(3, "ip route add unreachable " + Network::address(2));
  for (Cluster& job : jobs) {
    job[1].ask("release");
    for (const int rank : {1, 3}) calls.emplace_back(&job[rank], job[rank].start("call 2"));
  }
  std::this_thread::sleep_for(17s);
  for (const auto& [worker, id] : calls) EXPECT_FALSE(worker->has_answered(id));
  network.heal();
  network.shell(3, "ip route del unreachable " + Network::address(2));
  const Stopwatch clock;
  for (const auto& [worker, id] : calls) EXPECT_TRUE(worker->answer(id).is_ok());
  EXPECT_TRUE(clock.is_within(kToGoOn));
}

TEST(AJobThatIsStopped, InTheMiddleOfLargeCallsCompletesThem) {
  REQUIRE_PROGRAMS("ss")
  REQUIRE_OWN_LOOPBACK();
  for (const char* transport : {"tcp", "capnp"}) {
    Cluster job(2, {{"ROLLCALL_TRANSPORT", transport}, {"ROLLCALL_PEER_TIMEOUT", "4"}});
    job.join();
    const int flood = job[1].start("flood 0");
    job[0].await("being pushed to");
    job[0].freeze();
    await_condition("a closed window",
                    [] { return run_script("ss -tno").find("persist") != std::string::npos; });
    job[1].freeze();
    std::this_thread::sleep_for(11s);
    for (const int rank : {0, 1}) job[rank].signal(SIGCONT);
    EXPECT_TRUE(job[1].answer(flood).is_ok()) << transport;
    EXPECT_TRUE(job.works_to_the_end());
  }
}

// As on a path with a wrong MTU, where pings get through and large calls do not.
TEST(ABlackHole, BreaksALaneThoughBothWorkersLive) {
  REQUIRE_NETWORK();
  const Network network(2);
  Cluster job(network, 2, {{"ROLLCALL_PEER_TIMEOUT", "3"}});
  job.join();
  ASSERT_TRUE(job[1].ask("call 0").is_ok());
  network.shell(0, filter_script("meta length > 1000 drop"));
  const Stopwatch clock;
  EXPECT_TRUE(job[1].ask("push 0").is("unavailable"));
  EXPECT_TRUE(clock.is_within(3s + 5s + kToGoOn));
  network.heal();
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(ABlackHole, BreaksAnIdleConnection) {
  REQUIRE_PROGRAMS("nft")
  REQUIRE_OWN_LOOPBACK();
  const detail::Fd listener = detail::listen_on(detail::Endpoint{"127.0.0.1", 0});
  detail::net::Connection connection(connect_to(detail::local_address(listener.get()).endpoint().port));
  connection.set_timeouts({.unreachable = 2s, .keepalive = 1s});
  run_script(filter_script("drop"));
  const Stopwatch clock;
  detail::wait_until_ready(connection.fd(), POLLIN, detail::deadline_after(kPatience));
  EXPECT_TRUE(clock.is_within(3s + kToGoOn));
  char byte = 0;
  EXPECT_ERROR(connection.receive(&byte, 1), unavailable, "timed out");
  EXPECT_FALSE(connection.closed_in_order());
}

TEST(AProxy, WhoseConnectionBreaksFailsItsClientsAndServesThoseWhoRedial) {
  REQUIRE_PROGRAMS("nft")
  REQUIRE_OWN_LOOPBACK();
  DistantStore store(60s);
  const auto waiting = DistantStore::connect_by_proxy();
  const auto idle = DistantStore::connect_by_proxy();
  auto getting = std::async(std::launch::async, [&] { waiting->get("k", forever); });
  await_condition("the get", [&] { return store.master.server_stats().pending_waits == 1; });
  DistantStore::cut_off();
  for (const int fd : own_connections()) {
    if (detail::describe_peer(fd) == store.options.endpoint) ::shutdown(fd, SHUT_RDWR);
  }
  EXPECT_ERROR(getting.get(), unavailable, "lost the store");
  std::this_thread::sleep_for(1s);  // Silence is not a refusal, however long it lasts.
  EXPECT_ERROR(detail::redial_store(waiting, kPatience, {}), overloaded, "reconnecting");

  DistantStore::heal();
  std::shared_ptr<Store> again;
  await_condition("the proxy", [&] {
    return !fails_with([&] { again = detail::redial_store(waiting, kPatience, {}); }, ErrorCode::overloaded,
                       {});
  });
  ASSERT_NE(again, nullptr);
  store.master.set("k", "v");
  EXPECT_EQ(again->get("k"), "v");
  EXPECT_ERROR(idle->get("k"), unavailable, "lost the store");
}

}  // namespace
}  // namespace rollcall::test
