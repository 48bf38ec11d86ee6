// Our client against PyTorch's server, and PyTorch's clients against ours.
#include "base/settings.h"
#include "base/text.h"
#include "servers.h"
#include "support/network.h"

namespace rollcall::test {
namespace {

std::string torch_program(const std::string& name) {
  const auto prefix = detail::read_variable("ROLLCALL_TORCH_PREFIX");
  return (prefix ? prefix->value : "$ROLLCALL_TORCH_PREFIX") + "/bin/" + name;
}

// Skips or fails the test, and says whether it can go on.
bool has_torch() {
  [] {
    REQUIRE_PROGRAMS(torch_program("python"), torch_program("torchrun"));
    REQUIRE_OWN_LOOPBACK();  // PyTorch listens on every interface, and asks DNS about each connection.
  }();
  return !testing::Test::IsSkipped() && !testing::Test::HasFatalFailure();
}

struct TorchPeer : Process {
  explicit TorchPeer(const std::string& role, const std::string& port = "", const std::string& rank = "0")
      : Process({torch_program("python"), TORCH_PEER, role, port},
                {{"RANK", rank}, {"GLOO_SOCKET_IFNAME", "lo"}}) {}

  std::string endpoint() { return "127.0.0.1:" + await("listening on port "); }
};

std::string port_of(const TcpStore& store) {
  return store.endpoint().substr(store.endpoint().rfind(':') + 1);
}

Connect start_torch_server() {
  if (!has_torch()) return {};
  return [server = std::make_shared<TorchPeer>("libuv")] {
    return std::make_shared<C10dStore>(C10dStoreOptions{.endpoint = server->endpoint()});
  };
}

INSTANTIATE_TEST_SUITE_P(C10d, StoreConformance, testing::Values(Backend{"TorchServer", start_torch_server}),
                         testing::PrintToStringParamName());

TEST(Torch, OurClientSharesKeysWithItsOlderServer) {
  if (!has_torch()) return;
  TorchPeer server("legacy");
  C10dStore store({.endpoint = server.endpoint()});
  store.set_timeout(kPatience);
  server.tell("question");
  auto waiting = in_background([&] { store.wait({"question"}); });
  EXPECT_TRUE(is_blocked(waiting));
  EXPECT_FALSE(store.compare_set("question", "absent", "x").swapped);
  EXPECT_TRUE(store.compare_set("question", "", "there").swapped);
  EXPECT_EQ(store.get("answer"), "there and back");
  waiting.get();
  auto other = in_background([&] { store_barrier(store, "b", 1, 2, kPatience); });
  store_barrier(store, "b", 0, 2, kPatience);
  other.get();
}

TEST(Torch, ItsClientCanMakeEveryCallOnOurServer) {
  if (!has_torch()) return;
  const auto master = host_store();
  master->set("from rollcall", "there");
  TorchPeer client("client", port_of(*master));
  ASSERT_EQ(client.wait(), 0) << client.output();
  EXPECT_EQ(master->get("from torch"), "there and back");
  EXPECT_EQ(PrefixStore("job", master).get("k"), "prefixed");
}

TEST(Torch, AGlooGroupMeetsInOurServer) {
  if (!has_torch()) return;
  const auto master = host_store();
  TorchPeer zero("gloo", port_of(*master), "0");
  TorchPeer one("gloo", port_of(*master), "1");
  for (TorchPeer* rank : {&zero, &one}) {
    EXPECT_EQ(rank->await("the sum is "), "3");
    EXPECT_EQ(rank->wait(), 0) << rank->output();
  }
}

TEST(Torch, TwoTorchrunAgentsMeetInTheStandAloneServer) {
  if (!has_torch()) return;
  Process server({built_program("rollcall"), "store", "serve", "--listen", "127.0.0.1:0"});
  const std::string endpoint = server.await("listening on ");
  const std::vector<std::string> agent{torch_program("torchrun"),
                                       "--nnodes=2",
                                       "--nproc-per-node=1",
                                       "--rdzv-backend=c10d",
                                       "--rdzv-endpoint=" + endpoint,
                                       "--rdzv-id=job",
                                       "--rdzv-conf=is_host=false",
                                       "--local-addr=127.0.0.1",
                                       TORCH_PEER,
                                       "worker"};
  Process first(agent, {{"GLOO_SOCKET_IFNAME", "lo"}});
  Process second(agent, {{"GLOO_SOCKET_IFNAME", "lo"}});
  for (Process* node : {&first, &second}) {
    EXPECT_EQ(node->await("the sum is ", 2 * kPatience), "3");
    EXPECT_EQ(node->wait(), 0) << node->output();
  }
  EXPECT_TRUE(TcpStore({.endpoint = endpoint}).check({"torch.rendezvous.job"}));
}

TEST(Torch, AProcessGroupMeetsUnderRun) {
  if (!has_torch()) return;
  const auto node = [](const char* rank) {
    return Process({built_program("rollcall"), "run", "-n", "1", "--nnodes", "2", "--node-rank", rank,
                    "--master", "127.0.0.1:29500", "--", torch_program("python"), TORCH_PEER, "worker"},
                   {{"GLOO_SOCKET_IFNAME", "lo"}});
  };
  Process first = node("0");
  Process second = node("1");
  for (Process* each : {&first, &second}) {
    EXPECT_EQ(each->await("the sum is ", 2 * kPatience), "3");
    EXPECT_EQ(each->wait(), 0) << each->output();
  }
}

TEST(Torch, ALargeMultiSetUndoesNoLaterWrite) {
  if (!has_torch()) return;
  TorchPeer server("libuv");
  C10dStore writer({.endpoint = server.endpoint()});
  C10dStore other({.endpoint = server.endpoint()});
  for (const auto& [count, size] : {std::pair{4000, 4 << 10}, {64, 1 << 20}}) {
    Store::Keys keys;
    for (int i = 0; i < count; ++i) keys.push_back(detail::concat(size, '/', i));
    const Store::Values values(count, std::string(size, 'x'));
    auto setting = in_background([&] { writer.multi_set(keys, values); });
    other.wait({keys.front()});
    other.set(keys.front(), "later");
    setting.get();
    EXPECT_TRUE(other.get(keys.front()) == "later");
    EXPECT_TRUE(other.multi_get(keys).back() == values.back());
  }
}

}  // namespace
}  // namespace rollcall::test
