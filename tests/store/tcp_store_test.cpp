#include <filesystem>

#include "servers.h"
#include "store/core/silence_meter.h"
#include "store/tcp/dial.h"
#include "store/tcp/protocol.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;
using detail::StoreOperation;
using detail::StoreOutcome;

// A user's store, which has only what it must and leaves the rest to the defaults.
class MinimalStore final : public Store {
 public:
  MinimalStore() : Store({.key_bytes = 100, .value_bytes = 1000}) {}

 private:
  void do_set(const Keys& keys, const Values& values) override { inner_.multi_set(keys, values); }
  Values do_get(const Keys& keys, Duration timeout, std::stop_token stop) override {
    return inner_.multi_get(keys, timeout, stop);
  }
  Keys do_missing(const Keys& keys) override { return inner_.missing(keys); }
  std::int64_t do_add(const std::string& key, std::int64_t delta) override { return inner_.add(key, delta); }
  CompareSetResult do_compare_set(const std::string& key, const std::string& expected,
                                  const std::string& desired) override {
    return inner_.compare_set(key, expected, desired);
  }
  std::int64_t do_delete(const Keys& keys) override { return inner_.delete_keys(keys); }
  Keys do_list(const std::string& prefix) override { return inner_.list_keys(prefix); }

  MemoryStore inner_;
};

template <class InProcess>
Connect start_in_process() {
  return [store = std::make_shared<InProcess>()] { return store; };
}

Connect start_tcp() {
  return [master = host_store({.token = "secret"})] {
    return std::make_shared<TcpStore>(TcpStoreOptions{.endpoint = master->endpoint(), .token = "secret"});
  };
}

Connect start_encrypted() {
  return [master = host_store({.token = "secret", .tls = true})] {
    return std::make_shared<TcpStore>(
        TcpStoreOptions{.endpoint = master->endpoint(), .token = "secret", .tls = true});
  };
}

Connect start_prefixed() {
  const Connect connect = start_tcp();
  connect()->multi_set({"outer", "outer/inner", "outer/innermost/k"}, {"out", "of", "sight"});
  return [connect] {
    return std::make_shared<PrefixStore>("inner", std::make_shared<PrefixStore>("outer", connect()));
  };
}

INSTANTIATE_TEST_SUITE_P(Own, StoreConformance,
                         testing::Values(Backend{"Memory", start_in_process<MemoryStore>},
                                         Backend{"Minimal", start_in_process<MinimalStore>},
                                         Backend{"Tcp", start_tcp}, Backend{"Tls", start_encrypted},
                                         Backend{"Prefix", start_prefixed}),
                         testing::PrintToStringParamName());

// A client that is past the handshake, and sends and reads when it is told to.
struct BareClient : BareSocket {
  explicit BareClient(const std::string& endpoint)
      : BareSocket{detail::dial_store({.endpoint = endpoint}).connection} {}

  void request(std::uint64_t id, StoreOperation operation, const Store::Keys& keys) const {
    detail::OutputQueue out;
    detail::write_request(out, id, {operation, keys});
    send(out.take_all());
  }

  detail::StoreReply reply() {
    for (;;) {
      std::string_view input = unread;
      std::optional<detail::StoreReply> reply = reader.read(input);
      unread.erase(0, unread.size() - input.size());
      if (reply) return *reply;
      await(POLLIN);
      unread.resize(1 << 16);
      unread.resize(detail::receive_some(fd(), unread.data(), unread.size()));
    }
  }

  detail::StoreReplyReader reader;
  std::string unread;
};

std::ptrdiff_t count_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST(TcpStore, AClientMayStartBeforeItsMaster) {
  const ReservedPort port;
  auto client = in_background([&] { return TcpStore({.endpoint = port.endpoint()}).get("k"); });
  EXPECT_TRUE(is_blocked(client));
  const auto master = host_store({.endpoint = port.endpoint()});
  master->set("k", "v");
  EXPECT_EQ(client.get(), "v");
  EXPECT_EQ(master->local_ip(), "127.0.0.1");
}

TEST(TcpStore, ConnectingEndsWithTheTimeoutOrAStopRequest) {
  const ReservedPort port;
  EXPECT_ERROR(TcpStore({.endpoint = port.endpoint(), .connect_timeout = 30ms}), timeout, port.endpoint(),
               "refused");
  std::stop_source stop;
  auto client = in_background([&] { TcpStore({.endpoint = port.endpoint(), .stop = stop.get_token()}); });
  EXPECT_TRUE(is_blocked(client));
  stop.request_stop();
  EXPECT_ERROR(client.get(), cancelled);
  EXPECT_ERROR(TcpStore({.endpoint = "127.0.0.1"}), invalid_argument, "no port");
  EXPECT_ERROR(TcpStore({.endpoint = "127.0.0.1:0"}), invalid_argument, "port 0");
}

TEST(TcpStore, AnotherProgramOnThePortIsCalledThat) {
  const ScopedEnvironment patience(Environment{{"ROLLCALL_HANDSHAKE_TIMEOUT", "1"}});
  const detail::Fd listener = detail::listen_on(detail::Endpoint{"127.0.0.1", 0});
  const std::string endpoint = endpoint_of(listener);
  EXPECT_ERROR(host_store({.endpoint = endpoint}), unavailable, "the port is taken");

  auto client = in_background([&] { TcpStore({.endpoint = endpoint}); });
  BareSocket::from(listener);  // Hanging up only makes it try again.
  const BareSocket talker = BareSocket::from(listener);
  talker.send("HTTP/1.1 400 Bad Request\r\n\r\n");
  EXPECT_ERROR(client.get(), unavailable, "not a rollcall store", "HTTP/1.1");

  EXPECT_ERROR(TcpStore({.endpoint = endpoint, .silence_timeout = 50ms}), unavailable,
               "not a rollcall store");
  EXPECT_ERROR(TcpStore({.endpoint = endpoint, .connect_timeout = 50ms}), timeout, "not a rollcall store");
}

TEST(TcpStore, StrangersAreHungUpOnAndHarmNobody) {
  const ScopedEnvironment patience(Environment{{"ROLLCALL_HANDSHAKE_TIMEOUT", "1"}});
  const auto master = host_store();
  using namespace std::string_literals;
  for (const std::string& opening :
       {"GET /healthz HTTP/1.1\r\n\r\n"s, "ROLLCALL\0\0\0\0\xff\xff\xff\x7f"s, "ROLL"s, ""s}) {
    const BareSocket stranger = BareSocket::to(master->endpoint());
    stranger.send(opening);
    EXPECT_ERROR(stranger.receive(1), unavailable);
  }
  BareClient rambler(master->endpoint());
  rambler.send("this is no request");
  EXPECT_ERROR(rambler.reply(), unavailable);
  EXPECT_TRUE(eventually([&] { return master->server_stats().open_connections == 1; }));
}

TEST(TcpStore, ABadRequestFailsAlone) {
  const auto master = host_store({.limits = {.key_bytes = 4, .value_bytes = 8}});
  TcpStore client({.endpoint = master->endpoint()});
  EXPECT_ERROR(client.set("k", std::string(1 << 20, 'v')), too_large, "limit of 8");
  EXPECT_ERROR(client.get("longer"), too_large, "limit of 4");
  EXPECT_EQ(client.num_keys(), 0);

  BareClient bare(master->endpoint());
  bare.request(1, StoreOperation::set, {"k"});
  bare.request(2, static_cast<StoreOperation>(999), {});
  bare.request(3, StoreOperation::ping, {});
  EXPECT_EQ(bare.reply().error().code(), ErrorCode::invalid_argument);
  EXPECT_EQ(bare.reply().outcome, StoreOutcome::failed);
  EXPECT_EQ(bare.reply().outcome, StoreOutcome::done);
}

TEST(TcpStore, LimitsComeFromTheEnvironment) {
  const ScopedEnvironment limits(
      {{"ROLLCALL_STORE_KEY_LIMIT", "16KiB"}, {"ROLLCALL_STORE_VALUE_LIMIT", "3"}});
  const auto master = host_store();
  master->set(std::string(16 << 10, 'k'), "123");
  EXPECT_ERROR(master->set("k", "1234"), too_large, "ROLLCALL_STORE_VALUE_LIMIT");
}

TEST(TcpStore, OnlyThoseWithTheTokenGetIn) {
  const auto master = host_store({.token = "secret"});
  EXPECT_ERROR(TcpStore({.endpoint = master->endpoint(), .token = "other"}), unauthenticated, "wrong token");
  EXPECT_ERROR(TcpStore({.endpoint = master->endpoint()}), unauthenticated, "ROLLCALL_TOKEN");
  EXPECT_ERROR(host_store({.endpoint = master->endpoint()}), unauthenticated, "another token");
}

TEST(TcpStore, MastersOfOnePortShareAServerForTheirJobs) {
  auto first = host_store({.run_id = "a"});
  const std::string endpoint = first->endpoint();
  first->set("k", "v");
  const auto read_as = [&](std::optional<std::string> job) {
    return TcpStore({.endpoint = endpoint, .run_id = std::move(job)}).get("k");
  };
  EXPECT_EQ(read_as("a"), "v");
  EXPECT_EQ(read_as({}), "v");
  EXPECT_ERROR(read_as("b"), join_conflict, "another job", "'b'");

  const auto second = host_store({.endpoint = endpoint, .run_id = "b"});
  first = nullptr;
  EXPECT_EQ(read_as("b"), "v");
  EXPECT_ERROR(read_as("a"), join_conflict);
  const auto for_anyone = host_store({.endpoint = endpoint});
  EXPECT_EQ(read_as("a"), "v");
}

TEST(TcpStore, TheMasterMayLeaveRightAfterABarrierAndComeBack) {
  const ReservedPort port;
  host_store();  // Lets the sanitizers start their own threads.
  const auto descriptors = count_in("/proc/self/fd");
  const auto threads = count_in("/proc/self/task");
  for (int round = 0; round < 100; ++round) {
    const auto take_part = [&](int rank) {
      TcpStore store({.endpoint = port.endpoint(), .is_master = rank == 0});
      EXPECT_LE(store.add("members", 1), 3);
      store_barrier(store, "last", rank, 3, forever);
    };
    auto one = in_background([&] { take_part(1); });
    auto two = in_background([&] { take_part(2); });
    take_part(0);
    one.get();
    two.get();
  }
  EXPECT_EQ(count_in("/proc/self/fd"), descriptors);
  EXPECT_TRUE(eventually([&] { return count_in("/proc/self/task") <= threads; }));
}

TEST(TcpStore, ALongReplyIsDeliveredThoughTheMasterLeaves) {
  auto master = host_store();
  TcpStore client({.endpoint = master->endpoint()});
  auto reading = in_background([&] { return client.get("table"); });
  ASSERT_TRUE(has_pending_waits(*master, 1));
  master->set("table", std::string(12 << 20, 't'));
  master = nullptr;
  EXPECT_EQ(reading.get().size(), 12U << 20);
}

TEST(TcpStore, ClientsHaveOneDescriptorAndNoThread) {
  ServerProcess server;
  const auto descriptors = count_in("/proc/self/fd");
  const auto threads = count_in("/proc/self/task");
  std::deque<TcpStore> clients;
  for (int i = 0; i < 64; ++i) clients.emplace_back(TcpStoreOptions{.endpoint = server.endpoint}).add("n", 1);
  EXPECT_EQ(count_in("/proc/self/task"), threads);

  std::vector<std::stop_source> stops(clients.size());
  std::vector<std::future<void>> waits(clients.size());
  for (std::size_t i = 0; i < clients.size(); ++i) {
    waits[i] = in_background([&, i] { clients[i].wait({"never"}, forever, stops[i].get_token()); });
  }
  ASSERT_TRUE(has_pending_waits(clients[0], 64));
  EXPECT_LE(count_in("/proc/self/fd"), descriptors + 64 + 8);
  for (std::size_t i = 0; i < clients.size(); ++i) {
    stops[i].request_stop();
    EXPECT_ERROR(waits[i].get(), cancelled);
  }
  EXPECT_TRUE(has_pending_waits(clients[0], 0));
}

TEST(TcpStore, AKilledServerFailsPendingAndLaterCalls) {
  ServerProcess server;
  TcpStore client({.endpoint = server.endpoint, .silence_timeout = forever});
  auto one = in_background([&] { client.get("a", forever); });
  auto two = in_background([&] { client.wait({"b"}, forever); });
  ASSERT_TRUE(has_pending_waits(client, 2));
  server.signal(SIGKILL);
  EXPECT_ERROR(one.get(), unavailable, server.endpoint);
  EXPECT_ERROR(two.get(), unavailable);
  EXPECT_ERROR(client.set("k", "v"), unavailable, "lost the store");
}

TEST(TcpStore, NoCallHangsOnAFrozenServer) {
  ServerProcess server;
  std::stop_source stop_all;
  TcpStore watchful({.endpoint = server.endpoint, .silence_timeout = 900ms});
  TcpStore writer({.endpoint = server.endpoint, .silence_timeout = 300ms});
  TcpStore trusting({.endpoint = server.endpoint, .stop = stop_all.get_token(), .silence_timeout = forever});
  EXPECT_ERROR(watchful.get("k", 1200ms), timeout);  // A server that answers pings is not silent.
  freeze(server);
  auto waiting = in_background([&] { watchful.get("k", forever); });
  auto writing = in_background([&] { writer.set("k", std::string(32 << 20, 'v')); });

  std::stop_source stop_one;
  auto getting = in_background([&] { trusting.get("k", forever, stop_one.get_token()); });
  auto setting = in_background([&] { trusting.set("k", "v"); });
  EXPECT_ERROR(trusting.get("other", 10ms), timeout, "'other'", "slow to answer");
  stop_one.request_stop();
  EXPECT_ERROR(getting.get(), cancelled);
  stop_all.request_stop();
  EXPECT_ERROR(setting.get(), cancelled);
  EXPECT_ERROR(trusting.add("n", 1), cancelled);
  EXPECT_ERROR(waiting.get(), unavailable, "silent for 900 ms");
  EXPECT_ERROR(writing.get(), unavailable, "silent");
}

TEST(SilenceMeter, ASleepThatOverrunsCountsOnlyAsPlanned) {
  detail::SilenceMeter meter(30ms);
  for (int sleeps = 0; sleeps < 2; ++sleeps) {
    meter.start_sleep(detail::kNever);
    std::this_thread::sleep_for(40ms);
    meter.end_sleep();
    EXPECT_FALSE(meter.has_expired());
    EXPECT_EQ(meter.take_ping(), sleeps == 0);
  }
}

TEST(TcpStore, AClientThatDoesNotReadCostsLittle) {
  ServerProcess server;
  TcpStore client({.endpoint = server.endpoint});
  client.set("big", std::string(1 << 20, 'v'));
  const std::uint64_t before = client.server_stats().requests;
  BareClient deaf(server.endpoint);
  constexpr unsigned kRequests = 200;
  for (unsigned id = 0; id < kRequests; ++id) deaf.request(id, StoreOperation::get, {"big"});
  deaf.await(POLLIN);
  client.append("big", "late");
  EXPECT_LT(client.server_stats().requests, before + kRequests / 2);
  EXPECT_EQ(deaf.reply().strings.at(0)->size(), 1U << 20);
  for (unsigned id = 1; id < kRequests; ++id) ASSERT_EQ(deaf.reply().id, id);
}

TEST(TcpStore, AServerOutOfDescriptorsSaysSoAndRecovers) {
  ServerProcess server({"40"});
  EXPECT_ERROR(TcpStore({.endpoint = server.endpoint, .expected_clients = 64}), unavailable, "64 clients",
               "limit of 40");
  std::deque<TcpStore> clients;
  const TcpStoreOptions options{
      .endpoint = server.endpoint, .connect_timeout = 300ms, .expected_clients = 10};
  EXPECT_ERROR(while (clients.size() < 40) clients.emplace_back(options), timeout, "limit of 40",
               "ulimit -n");
  EXPECT_EQ(clients.back().server_stats().descriptor_limit, 40U);
  auto late = in_background([&] { return TcpStore({.endpoint = server.endpoint}).add("n", 1); });
  clients.pop_front();
  EXPECT_EQ(late.get(), 1);
}

}  // namespace
}  // namespace rollcall::test
