#include "support/etcd.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>

#include "servers.h"
#include "support/connections.h"
#include "support/requirements.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;

template <int kMembers>
Connect start_etcd() {
  [] { REQUIRE_PROGRAMS("etcd"); }();
  if (testing::Test::IsSkipped() || testing::Test::HasFatalFailure()) return {};
  // Each client starts at another member.
  return [servers = std::make_shared<EtcdServers>(kMembers), clients = 0]() mutable {
    EtcdStoreOptions options{.endpoints = servers->endpoints(), .prefix = "job"};
    std::swap(options.endpoints.front(), options.endpoints[clients++ % kMembers]);
    return std::make_shared<EtcdStore>(options);
  };
}

INSTANTIATE_TEST_SUITE_P(Etcd, StoreConformance,
                         testing::Values(Backend{"OneMember", start_etcd<1>, 10'000},
                                         Backend{"ThreeMembers", start_etcd<3>, 1000}),
                         testing::PrintToStringParamName());

// Passes connections on to etcd. When told to, it hangs up on the next write in place of passing its reply
// on.
class ReplyEater {
 public:
  explicit ReplyEater(std::string etcd) : etcd_(std::move(etcd)) {}

  std::string endpoint() const { return endpoint_of(listener_); }
  void eat_next() { hungry_ = true; }
  int eaten() const { return eaten_; }

 private:
  void run(const std::stop_token& stop) {
    std::vector<std::jthread> relays;
    while (!stop.stop_requested()) {
      if (!detail::wait_until_ready(listener_.get(), POLLIN, detail::deadline_after(20ms))) continue;
      relays.emplace_back(
          [this, client = BareSocket::from(listener_)] { relay(client, BareSocket::to(etcd_)); });
    }
  }

  void relay(const BareSocket& client, const BareSocket& server) {
    std::array<char, 1 << 16> buffer{};
    const auto read = [&](const BareSocket& from) {
      return std::string_view(buffer.data(), detail::receive_some(from.fd(), buffer.data(), buffer.size()));
    };
    try {
      for (bool doomed = false;;) {
        std::array<pollfd, 2> sockets{{{client.fd(), POLLIN, 0}, {server.fd(), POLLIN, 0}}};
        ::poll(sockets.data(), sockets.size(), -1);
        const std::string_view request = read(client);
        doomed = doomed || (request.find("request_put") != std::string_view::npos && hungry_.exchange(false));
        server.send(request);
        const std::string_view reply = read(server);
        if (doomed && !reply.empty()) break;
        client.send(reply);
      }
      ++eaten_;
    } catch (const Error&) {
      // One side has hung up.
    }
  }

  const std::string etcd_;
  const detail::Fd listener_ = detail::listen_on(detail::Endpoint{"127.0.0.1", 0});
  std::atomic<bool> hungry_ = false;
  std::atomic<int> eaten_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

TEST(Etcd, AWriteWhoseReplyIsLostIsAppliedOnce) {
  REQUIRE_PROGRAMS("etcd");
  EtcdServers servers;
  servers.leader();
  ReplyEater eater(servers.endpoints().front());
  EtcdStore store({.endpoints = {eater.endpoint()}});
  eater.eat_next();
  EXPECT_EQ(store.add("n", 5), 5);
  eater.eat_next();
  store.append("n", "0");
  eater.eat_next();
  EXPECT_TRUE(store.compare_set("claim", "", "mine").swapped);
  EXPECT_EQ(store.get("n"), "50");
  eater.eat_next();
  EXPECT_EQ(store.delete_keys({"n", "claim", "absent"}), 2);
  EXPECT_EQ(eater.eaten(), 4);
}

class EtcdLeaderLoss : public testing::TestWithParam<int> {};

TEST_P(EtcdLeaderLoss, LosesNoAddAndNoWait) {
  REQUIRE_PROGRAMS("etcd");
  EtcdServers servers(3);
  const int leader = servers.leader();
  const auto client_of = [&](int member) {
    EtcdStoreOptions options{.endpoints = servers.endpoints()};
    std::swap(options.endpoints.front(), options.endpoints[member]);
    return std::make_unique<EtcdStore>(options);
  };
  const auto waiter = client_of(leader);
  auto waiting = in_background([&] { return waiter->get("done", forever); });
  constexpr int kAdds = 30;
  std::atomic<int> tickets = 0;
  const auto add_through = [&](int member) {
    const auto store = client_of(member);
    for (int i = 0; i < kAdds; ++i) {
      const auto ticket = static_cast<int>(store->add("n", 1));
      tickets += ticket;
      if (ticket == kAdds) servers.member(leader).signal(GetParam());
    }
  };
  std::array<std::future<void>, 3> adders;
  for (int member = 0; member < 3; ++member)
    adders[member] = std::async(std::launch::async, add_through, member);
  for (auto& adder : adders) adder.get();
  EXPECT_EQ(tickets, 3 * kAdds * (3 * kAdds + 1) / 2);
  client_of((leader + 1) % 3)->set("done", "yes");
  EXPECT_EQ(waiting.get(), "yes");
  EXPECT_EQ(waiter->get("n"), std::to_string(3 * kAdds));
}

INSTANTIATE_TEST_SUITE_P(BySignal, EtcdLeaderLoss, testing::Values(SIGKILL, SIGSTOP));

TEST(Etcd, IdleConnectionsAreKeptAlive) {
  REQUIRE_PROGRAMS("etcd");
  EtcdServers servers;
  const EtcdStore store({.endpoints = servers.endpoints(), .silence_timeout = 10s});
  const auto probes_after_five_seconds = [](int fd) {
    int is_on = 0;
    int idle = 0;
    socklen_t size = sizeof(int);
    ::getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &is_on, &size);
    ::getsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, &size);
    return is_on != 0 && idle == 5;
  };
  EXPECT_TRUE(std::ranges::any_of(own_connections(), probes_after_five_seconds));
}

TEST(Etcd, NoCallHangsOnAFrozenCluster) {
  REQUIRE_PROGRAMS("etcd");
  EtcdServers servers;
  std::stop_source stop;
  EtcdStore trusting(
      {.endpoints = servers.endpoints(), .stop = stop.get_token(), .silence_timeout = forever});
  EtcdStore watchful({.endpoints = servers.endpoints(), .silence_timeout = 900ms});
  freeze(servers.member(0));
  auto waiting = in_background([&] { watchful.get("k", forever); });
  auto setting = in_background([&] { trusting.set("k", "v"); });
  EXPECT_ERROR(trusting.get("k", 10ms), timeout, "'k'", "does not answer");
  stop.request_stop();
  EXPECT_ERROR(setting.get(), cancelled);
  EXPECT_ERROR(waiting.get(), unavailable, "900 ms");
}

TEST(Etcd, KeysLastAsLongAsAStoreWithTheirPrefix) {
  REQUIRE_PROGRAMS("etcd");
  EtcdServers servers;
  EtcdStore observer({.endpoints = servers.endpoints(), .prefix = "jobs", .lease_ttl = forever});
  EtcdStoreOptions options{.endpoints = servers.endpoints(), .prefix = "jobs/a", .lease_ttl = 2s};
  std::optional<EtcdStore> survivor(options);
  std::stop_source stop;
  options.stop = stop.get_token();
  {
    EtcdStore writer(options);
    writer.set("k", "v");
    stop.request_stop();  // It takes its marker with it all the same.
  }
  EXPECT_ERROR(survivor->get("never", 3s), timeout);
  EXPECT_EQ(observer.list_keys(), Store::Keys{"a/k"});
  survivor.reset();
  EXPECT_TRUE(eventually([&] { return observer.num_keys() == 0; }));
}

TEST(Etcd, HttpsChecksBothCertificates) {
  REQUIRE_PROGRAMS("etcd", "openssl");
  const TemporaryFolder folder;
  const auto certify = [&](const std::string& name) {
    std::string path = folder.path() / name;
    Process openssl({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                     "-nodes", "-subj", "/O=" + name, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout",
                     path + ".key", "-out", path});
    EXPECT_EQ(openssl.wait(), 0) << openssl.output();
    return path;
  };
  const std::string ours = certify("ours");
  const std::string foreign = certify("foreign");
  EtcdServers servers(1, "https",
                      {"--cert-file=" + ours, "--key-file=" + ours + ".key", "--client-cert-auth",
                       "--trusted-ca-file=" + ours});
  const auto count_with = [&](const std::string& authority, const std::string& certificate) {
    return EtcdStore({.endpoints = servers.endpoints(),
                      .ca_file = authority,
                      .cert_file = certificate,
                      .key_file = certificate + ".key"})
        .add("n", 1);
  };
  EXPECT_EQ(count_with(ours, ours), 1);
  EXPECT_ERROR(count_with(foreign, ours), unauthenticated, "certificate");
  EXPECT_ERROR(count_with(ours, foreign), unauthenticated, "TLS");
  EXPECT_ERROR(count_with(ours, ours + ".missing"), invalid_argument, "ours.missing");
}

TEST(Etcd, AWrongAddressIsExplained) {
  const ReservedPort port;
  EXPECT_ERROR(EtcdStore({}), invalid_argument, "endpoint");
  EXPECT_ERROR(EtcdStore({.endpoints = {"ftp://127.0.0.1:1"}}), invalid_argument, "http or https");
  EXPECT_ERROR(EtcdStore({.endpoints = {port.endpoint()}, .connect_timeout = 30ms}), timeout,
               port.endpoint());

  const detail::Fd listener = detail::listen_on(detail::Endpoint{"127.0.0.1", 0});
  auto client = in_background([&] { EtcdStore({.endpoints = {endpoint_of(listener)}}); });
  const BareSocket talker = BareSocket::from(listener);
  talker.receive(1);
  talker.send("HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nno");
  EXPECT_ERROR(client.get(), unavailable, "not etcd", "404");
}

}  // namespace
}  // namespace rollcall::test
