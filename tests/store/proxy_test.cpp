#include "store/proxy/proxy.h"

#include <deque>

#include "base/text.h"
#include "servers.h"
#include "store/proxy/merging_service.h"
#include "store/tcp/table_service.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;
using detail::StoreOperation;
using detail::StoreProxy;

std::string new_proxy_name() { return "rollcall-test-" + detail::to_hex(detail::random_bytes(8)); }

struct ProxiedHost {
  explicit ProxiedHost(const TcpStoreOptions& upstream)
      : token(upstream.token), proxy(std::in_place, name, upstream) {}

  std::shared_ptr<TcpStore> connect() const {
    return std::make_shared<TcpStore>(TcpStoreOptions{.endpoint = "unix:" + name, .token = token});
  }

  const std::string name = new_proxy_name();
  const std::string token;
  std::optional<StoreProxy> proxy;
};

// Clients take turns among the hosts.
template <int kHosts>
Connect start_proxies() {
  const auto master = host_store({.token = "secret"});
  const auto hosts = std::make_shared<std::deque<ProxiedHost>>();
  for (int i = 0; i < kHosts; ++i)
    hosts->emplace_back(TcpStoreOptions{.endpoint = master->endpoint(), .token = "secret"});
  return [master, hosts, clients = 0]() mutable { return hosts->at(clients++ % kHosts).connect(); };
}

INSTANTIATE_TEST_SUITE_P(Proxy, StoreConformance,
                         testing::Values(Backend{"OneHost", start_proxies<1>},
                                         Backend{"TwoHosts", start_proxies<2>}),
                         testing::PrintToStringParamName());

// The merging and a store without sockets, where the test decides when bytes move.
class Merging : public testing::Test, protected detail::MergingService {
 protected:
  struct Client : detail::SessionOutput {
    explicit Client(detail::StoreService& service) : session(service.open(*this)) {}

    detail::OutputQueue& output() override { return replies; }

    void feed(const std::string& bytes) const {
      for (std::string_view input = bytes; !input.empty();) session->consume(input);
    }

    void ask(StoreOperation operation, const Store::Keys& keys = {}, const Store::Values& values = {},
             std::int64_t number = 0) const {
      detail::OutputQueue request;
      detail::write_request(request, 1, {operation, keys, values, number});
      feed(request.take_all());
    }

    // The first string of the reply that has come, "done", "cancelled" or "nothing".
    std::string answer() {
      const std::string bytes = replies.take_all();
      std::string_view input = bytes;
      const auto reply = detail::StoreReplyReader().read(input);
      if (!reply) return "nothing";
      if (reply->outcome == detail::StoreOutcome::cancelled) return "cancelled";
      return reply->strings.empty() ? "done" : *reply->strings.front();
    }

    detail::OutputQueue replies;
    std::unique_ptr<detail::StoreSession> session;
  };

  Merging() : MergingService({}) {}
  void TearDown() override { workers.clear(); }

  detail::OutputQueue& upstream() override { return requests; }
  void release_soon() override {}
  void release_arrivals_later() override {}
  void sessions_changed(std::size_t) override {}
  std::string local_ip() const override { return {}; }

  void add_workers(int count) {
    for (int i = 0; i < count; ++i) workers.emplace_back(static_cast<detail::MergingService&>(*this));
  }

  void move_up() { link.feed(requests.take_all()); }

  // Returns how many bytes came down.
  std::size_t settle() {
    std::size_t moved = 0;
    for (move_up(); !link.replies.empty(); move_up()) {
      const std::string bytes = link.replies.take_all();
      moved += bytes.size();
      for (std::string_view input = bytes; !input.empty();)
        receive(detail::StoreReplyReader().read(input).value());
    }
    return moved;
  }

  // The workers from `first` up to `end` arrive, far apart. Returns how many requests that makes.
  std::uint64_t arrive(std::size_t first, std::size_t end) {
    const std::uint64_t before = store.stats.requests;
    for (std::size_t i = first; i < end; ++i) {
      workers[i].ask(StoreOperation::set, {std::to_string(i)}, {""}, detail::kArrival);
      release();
      settle();
    }
    return store.stats.requests - before;
  }

  detail::TableService store{{}};
  Client link{store};
  Client outsider{store};
  detail::OutputQueue requests;
  std::deque<Client> workers;
};

TEST_F(Merging, AHostPassesABarrierWithOneSetAndOneGet) {
  add_workers(64);
  for (std::size_t i = 0; i < workers.size(); ++i)
    workers[i].ask(StoreOperation::set, {std::to_string(i)}, {""});
  settle();
  for (Client& worker : workers) {
    EXPECT_EQ(worker.answer(), "done");
    worker.ask(StoreOperation::get, {"release"});
    settle();
  }
  EXPECT_EQ(store.stats.requests, 2U);
  outsider.ask(StoreOperation::set, {"release"}, {"go"});
  outsider.ask(StoreOperation::erase, {"release"});
  settle();
  for (Client& worker : workers) EXPECT_EQ(worker.answer(), "go");
  EXPECT_EQ(store.stats.requests, 4U);
}

TEST_F(Merging, ArrivalsWaitForEachOtherButNotForOtherClients) {
  add_workers(9);
  arrive(0, 8);
  EXPECT_EQ(arrive(0, 7), 0U);
  EXPECT_EQ(arrive(7, 8), 1U);
  EXPECT_EQ(arrive(0, 8), 1U);
}

TEST_F(Merging, ArrivalsGoWithoutAWorkerThatIsFrozenOrGone) {
  add_workers(4);
  arrive(0, 4);
  EXPECT_EQ(arrive(0, 3), 0U);
  release_arrivals();
  settle();
  EXPECT_EQ(arrive(0, 3), 1U);  // The frozen one is waited for only once.

  EXPECT_EQ(arrive(1, 3), 0U);
  workers[1].replies.take_all();
  workers.pop_front();
  settle();
  EXPECT_EQ(workers[0].answer(), "done");
}

TEST(StoreProxy, AnArrivalIsSetThoughItsCallIsStoppedOrNobodyElseComes) {
  const auto master = host_store();
  const ProxiedHost host({.endpoint = master->endpoint()});
  const auto early = host.connect();
  const auto late = host.connect();
  for (const auto& client : {early, late}) client->arrive("1", "");
  early->arrive("2", "alone");
  EXPECT_EQ(master->get("2"), "alone");

  late->arrive("2", "");
  std::stop_source stop;
  stop.request_stop();
  early->arrive("3", "stopped", stop.get_token());
  EXPECT_EQ(master->get("3"), "stopped");
}

TEST_F(Merging, AnAnswerOnItsWayIsNotGivenToALaterReader) {
  add_workers(2);
  outsider.ask(StoreOperation::set, {"k"}, {"old"});
  workers[0].ask(StoreOperation::get, {"k"});
  move_up();
  outsider.ask(StoreOperation::set, {"k"}, {"new"});
  workers[1].ask(StoreOperation::get, {"k"});
  settle();
  EXPECT_EQ(workers[0].answer(), "old");
  EXPECT_EQ(workers[1].answer(), "new");
}

TEST_F(Merging, AKeyThatCameAndWentDoesNotCountForALaterWait) {
  add_workers(2);
  workers[0].ask(StoreOperation::wait, {"a", "b"});
  settle();
  outsider.ask(StoreOperation::set, {"a"}, {""});
  outsider.ask(StoreOperation::erase, {"a"});
  workers[1].ask(StoreOperation::wait, {"a", "b"});
  settle();
  outsider.ask(StoreOperation::set, {"b"}, {""});
  settle();
  EXPECT_EQ(workers[0].answer(), "done");
  EXPECT_EQ(workers[1].answer(), "nothing");
}

TEST_F(Merging, ALongValueComesDownOnceUntilItChanges) {
  add_workers(16);
  for (const char letter : {'a', 'b'}) {
    const std::string table(100'000, letter);
    outsider.ask(StoreOperation::set, {"table"}, {table});
    std::size_t moved = 0;
    for (Client& worker : workers) {
      worker.ask(StoreOperation::get, {"table"});
      moved += settle();
      EXPECT_TRUE(worker.answer() == table);
    }
    EXPECT_LT(moved, table.size() * 11 / 10);
  }
}

TEST_F(Merging, ASharedWaitLastsAsLongAsItsLastClient) {
  add_workers(3);
  for (const Client& worker : workers) worker.ask(StoreOperation::get, {"k"});
  workers[0].ask(StoreOperation::cancel);
  workers.pop_back();
  settle();
  EXPECT_EQ(workers[0].answer(), "cancelled");
  EXPECT_EQ(store.stats.pending_waits, 1U);
  workers.pop_back();
  settle();
  EXPECT_EQ(store.stats.pending_waits, 0U);
  EXPECT_FALSE(has_unanswered());
}

TEST_F(Merging, ASetThatTheStoreRefusesFailsAlone) {
  add_workers(2);
  detail::TableService strict({.value_bytes = 4});
  link.session = strict.open(link);
  workers[0].ask(StoreOperation::set, {"a"}, {"too long"});
  workers[1].ask(StoreOperation::set, {"b"}, {"fits"});
  settle();
  EXPECT_NE(workers[0].answer().find("over the limit"), std::string::npos);
  EXPECT_EQ(workers[1].answer(), "done");
  link.session = nullptr;
}

TEST(StoreProxy, OneProcessGetsTheNameAndClientsWaitForTheStore) {
  const ReservedPort port;
  const std::string name = new_proxy_name();
  const TcpStoreOptions upstream{.endpoint = port.endpoint(), .run_id = "job"};
  auto starting = in_background([&] { return std::make_unique<StoreProxy>(name, upstream); });
  const auto is_put_off = [&] {
    return fails_with([&] { TcpStore({.endpoint = "unix:" + name, .connect_timeout = 1ms}); },
                      ErrorCode::timeout, {"yet to reach"});
  };
  EXPECT_TRUE(eventually([&] { return static_cast<bool>(is_put_off()); }));
  EXPECT_ERROR(StoreProxy(name, upstream), unavailable, "in use");

  const auto master = host_store({.endpoint = port.endpoint()});
  std::optional<TcpStore> client(TcpStoreOptions{.endpoint = "unix:" + name, .run_id = "job"});
  EXPECT_EQ(client->local_ip(), "127.0.0.1");
  EXPECT_EQ(client->server_stats().connections, 2U);
  EXPECT_ERROR(TcpStore({.endpoint = "unix:" + name, .run_id = "other"}), join_conflict);

  const auto proxy = starting.get();
  EXPECT_FALSE(proxy->wait_until_unused(10ms));
  EXPECT_EQ(client->add("n", 1), 1);
  client.reset();
  EXPECT_TRUE(proxy->wait_until_unused(kPatience));
}

TEST(StoreProxy, ItsEndIsAnErrorForItsClients) {
  const auto master = host_store();
  ProxiedHost host({.endpoint = master->endpoint()});
  const auto client = host.connect();
  auto waiting = in_background([&] { client->get("k", forever); });
  ASSERT_TRUE(has_pending_waits(*master, 1));
  host.proxy.reset();
  EXPECT_ERROR(waiting.get(), unavailable, host.name);
  EXPECT_TRUE(has_pending_waits(*master, 0));
}

TEST(StoreProxy, ItsClientsLearnOfAKilledOrFrozenStore) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    ServerProcess server;
    const ProxiedHost host({.endpoint = server.endpoint, .silence_timeout = 900ms});
    const auto client = host.connect();
    auto waiting = in_background([&] { client->get("k", forever); });
    ASSERT_TRUE(has_pending_waits(*client, 1));
    if (signal == SIGSTOP) {
      EXPECT_ERROR(client->get("other", 1200ms), timeout);  // A store that answers pings is not silent.
    }
    server.signal(signal);
    EXPECT_ERROR(waiting.get(), unavailable, "lost the store at " + server.endpoint);
    EXPECT_ERROR(client->set("k", "v"), unavailable, server.endpoint);
    EXPECT_ERROR(host.connect(), unavailable, server.endpoint);
  }
}

}  // namespace
}  // namespace rollcall::test
