// Hosting and finding the store, over real sockets.

#include <poll.h>
#include <rollcall/rendezvous.h>

#include <fstream>
#include <future>

#include "base/text.h"
#include "net/socket.h"
#include "rendezvous/address_file.h"
#include "rendezvous/plan.h"
#include "support/errors.h"
#include "support/network.h"

namespace rollcall::detail {
namespace {

using test::ReservedPort;

OpenedStore open_as(int rank, const std::string& url, Duration timeout = test::kPatience) {
  return plan_rendezvous({.master_endpoint = url, .rank = rank, .world_size = 2})
      .open(deadline_after(timeout), {});
}

// Each of the tests below that leaves the address to rank 0 keeps it on loopback this way.
test::ScopedEnvironment on_loopback() {
  return test::ScopedEnvironment(test::Environment{{"ROLLCALL_INTERFACE", "lo"}});
}

void expect_one_store(Store& one, Store& other) {
  const std::string word = to_hex(random_bytes(4));
  one.set("word", word);
  EXPECT_EQ(other.get("word", Duration(5)), word);
}

TEST(OpeningTheStore, AJobOfOneStaysOnLoopback) {
  const OpenedStore opened = plan_rendezvous({}).open(kNever, {});
  EXPECT_TRUE(opened.hosts_store);
  EXPECT_EQ(opened.listen_host, "127.0.0.1");
  EXPECT_EQ(opened.advertised_host, "127.0.0.1");
  EXPECT_EQ(opened.store->add("n", 2), 2);
}

TEST(OpeningTheStore, AC10dUrlJoinsAStoreThatNoWorkerHosts) {
  const TcpStore server({.endpoint = "127.0.0.1:0", .is_master = true});
  const OpenedStore master = open_as(0, "c10d://" + server.endpoint());
  EXPECT_FALSE(master.hosts_store || master.master_hosts_store);
  expect_one_store(*master.store, *open_as(1, "c10d://" + server.endpoint()).store);
}

TEST(OpeningTheStore, RankZeroMayStartLastAndStartOver) {
  const ReservedPort port;
  const std::string url = concat("localhost:", port.port());
  for (int round = 0; round < 3; ++round) {
    auto early = std::async(std::launch::async, [&] { return open_as(1, url); });
    const OpenedStore master = open_as(0, url);
    const OpenedStore worker = early.get();
    expect_one_store(*master.store, *worker.store);
    EXPECT_TRUE(master.hosts_store);
    EXPECT_FALSE(worker.hosts_store);
    EXPECT_TRUE(worker.master_hosts_store);
    EXPECT_EQ(master.listen_host, "127.0.0.1");
    EXPECT_EQ(worker.listen_host, "127.0.0.1");
  }
}

TEST(OpeningTheStore, RunsAndAttemptsInAHostedStoreHaveTheirOwnKeys) {
  TcpStore server({.endpoint = "127.0.0.1:0", .is_master = true});
  const std::string url = server.endpoint() + "?hosted=true&run_id=";
  const OpenedStore first = open_as(0, url + "a");
  EXPECT_FALSE(first.hosts_store);
  EXPECT_FALSE(first.master_hosts_store);
  expect_one_store(*first.store, *open_as(1, url + "a").store);
  EXPECT_FALSE(open_as(1, url + "b").store->check({"word"}));
  EXPECT_TRUE(open_store_as_observer({"--master", url + "a"}, Duration(5))->check({"word"}));
  const test::ScopedEnvironment restarted(
      {{"ROLLCALL_ATTEMPT", "1"}, {"ROLLCALL_RANK", "1"}, {"ROLLCALL_WORLD_SIZE", "2"}});
  open_as(1, url + "a").store->set("word", "");
  EXPECT_EQ(server.list_keys(), (Store::Keys{"a/word", "a@1/word"}));
}

TEST(OpeningTheStore, TorchrunsAgentHostsTheStoreUnlessItSaysOtherwise) {
  TcpStore agent({.endpoint = "127.0.0.1:0", .is_master = true});  // It speaks PyTorch's protocol too.
  const test::ScopedEnvironment torchrun(
      {{"RANK", "0"},
       {"WORLD_SIZE", "2"},
       {"LOCAL_WORLD_SIZE", "2"},
       {"MASTER_ADDR", "localhost"},
       {"MASTER_PORT", concat(parse_endpoint({"agent", agent.endpoint()}).port)},
       {"TORCHELASTIC_USE_AGENT_STORE", "True"},
       {"TORCHELASTIC_RUN_ID", "run"},
       {"TORCHELASTIC_RESTART_COUNT", "2"}});
  const Rendezvous place = rendezvous("env://");
  EXPECT_FALSE(place.hosts_store);
  place.store->set("word", "");
  EXPECT_EQ(agent.list_keys(), Store::Keys{"run@2/word"});
  EXPECT_EQ(launch_info().launcher, "torchrun");

  const ReservedPort port;
  const test::ScopedEnvironment unshared(
      {{"TORCHELASTIC_USE_AGENT_STORE", "False"}, {"MASTER_PORT", concat(port.port())}});
  EXPECT_TRUE(rendezvous("env://").hosts_store);
}

TEST(OpeningTheStore, AMissingMasterEndsInATimeoutOrAStop) {
  const ReservedPort port;
  EXPECT_ERROR(open_as(1, port.endpoint(), Duration(0.1)), timeout, port.endpoint());
  std::stop_source stop;
  stop.request_stop();
  for (const std::string& url : {port.endpoint(), std::string("file:///no/such/file")}) {
    const RendezvousPlan plan = plan_rendezvous({.master_endpoint = url, .rank = 1, .world_size = 2});
    EXPECT_ERROR(plan.open(kNever, stop.get_token()), cancelled);
  }
}

TEST(OpeningTheStore, AnotherProgramHoldsThePortAndAnswersWithJunk) {
  const Fd listener = listen_on(Endpoint{"127.0.0.1", 0});
  const std::string url = local_address(listener.get()).endpoint().to_string();
  const std::jthread stranger([&](const std::stop_token& stop) {
    std::vector<Fd> clients;
    while (!stop.stop_requested()) {
      if (!wait_until_ready(listener.get(), POLLIN, deadline_after(Duration(0.02)))) continue;
      constexpr std::string_view kJunk = "HTTP/1.1 400 Bad Request\r\n\r\n";
      ::send(clients.emplace_back(accept_from(listener.get())).get(), kJunk.data(), kJunk.size(),
             MSG_NOSIGNAL);
    }
  });
  EXPECT_ERROR(open_as(0, url), unavailable, url, "port is taken");
  EXPECT_ERROR(open_as(1, url), unavailable, url, "not a rollcall store");
}

TEST(OpeningTheStore, AnotherProgramHoldsThePortAndNeverAnswers) {
  const Fd listener = listen_on(Endpoint{"127.0.0.1", 0});
  const std::string url = local_address(listener.get()).endpoint().to_string();
  EXPECT_ERROR(open_as(0, url, Duration(0.3)), unavailable, url, "port is taken");
  EXPECT_ERROR(open_as(1, url, Duration(0.3)), timeout, url, "not a rollcall store");
}

TEST(OpeningTheStore, ABracketedIpv6MasterWorks) {
  int port = 0;
  std::optional<TcpStore> server;
  try {
    server.emplace(TcpStoreOptions{.endpoint = "[::1]:0", .is_master = true});
    port = parse_endpoint({"endpoint", server->endpoint()}).port;
  } catch (const Error& error) {
    GTEST_SKIP() << "no IPv6 loopback: " << error.what();
  }
  const OpenedStore master = open_as(0, concat("[::1]:", port));
  const OpenedStore worker = open_as(1, concat("tcp://[::1]:", port));
  expect_one_store(*master.store, *worker.store);
  EXPECT_EQ(master.listen_host, "::1");
  EXPECT_EQ(worker.advertised_host, "::1");
}

TEST(FileRendezvous, WorksInAnyOrderAndLeavesNoFile) {
  const auto scope = on_loopback();
  const test::TemporaryFolder folder;
  const std::string url = "file://" + (folder.path() / "job").string();
  {
    auto early = std::async(std::launch::async, [&] { return rendezvous(url + "?rank=1&world_size=2"); });
    const Rendezvous master = rendezvous(url, 0, 2);
    const Rendezvous worker = early.get();
    EXPECT_EQ(worker.rank, 1);
    EXPECT_TRUE(master.hosts_store);
    expect_one_store(*master.store, *worker.store);
    EXPECT_EQ(worker.store->list_keys(), Store::Keys{"word"});
    EXPECT_FALSE(rendezvous(url, 0, 2).hosts_store) << "a second rank 0 must not take the file over";
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(FileRendezvous, AStaleFileIsNeverBelieved) {
  const auto scope = on_loopback();
  const test::TemporaryFolder folder;
  const std::string path = folder.path() / "job";
  const ReservedPort dead;
  const TcpStore other({.endpoint = "127.0.0.1:0", .is_master = true});
  for (const std::string& stale : {dead.endpoint(), other.endpoint()}) {
    write_address_file(path, {{parse_endpoint({"stale", stale})}, "0123"});
    EXPECT_ERROR(open_as(1, "file://" + path, Duration(0.1)), timeout, path, "stale");
    const OpenedStore master = open_as(0, "file://" + path);
    EXPECT_TRUE(master.hosts_store);
    expect_one_store(*master.store, *open_as(1, "file://" + path).store);
  }
}

TEST(FileRendezvous, AFileThatHoldsSomethingElseIsLeftAlone) {
  const auto scope = on_loopback();
  const test::TemporaryFolder folder;
  const std::string path = folder.path() / "results";
  std::ofstream(path) << "precious";
  EXPECT_ERROR(open_as(0, "file://" + path), invalid_argument, path, "something else");
  EXPECT_EQ(std::filesystem::file_size(path), 8U);
  EXPECT_ERROR(open_as(0, "file://" + folder.path().string()), invalid_argument, "not a regular file");
  EXPECT_ERROR(open_as(0, "file://" + (folder.path() / "no/job").string()), unavailable, "no/job");
}

TEST(SlurmRendezvous, AStepWhosePortIsTakenMovesToAnother) {
  REQUIRE_OWN_LOOPBACK();  // The step's ports come from its id.
  const test::ScopedEnvironment step({{"SLURM_PROCID", "0"},
                                      {"SLURM_STEP_NUM_TASKS", "2"},
                                      {"SLURM_STEP_NUM_NODES", "1"},
                                      {"SLURM_STEP_NODELIST", "n1"},
                                      {"SLURM_JOB_ID", to_hex(random_bytes(4))}});
  int first_choice = 0;
  {
    const OpenedStore alone = open_as(0, "");
    for (int fd = 0; fd < 256; ++fd) {
      int listening = 0;
      socklen_t size = sizeof listening;
      if (::getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) == 0 && listening != 0) {
        first_choice = local_address(fd).endpoint().port;
      }
    }
  }
  ASSERT_GE(first_choice, 61000);
  const Fd squatter = listen_on(Endpoint{"127.0.0.1", first_choice});
  const OpenedStore master = open_as(0, "");
  expect_one_store(*master.store, *open_as(1, "").store);
}

// Cray's PMI cannot be installed here. The socket below stands in for it, on the port that it takes.
TEST(SlurmRendezvous, TheFirstReservedPortIsLeftToCraysPmi) {
  REQUIRE_OWN_LOOPBACK();
  for (const char* reserved : {"12000", "12000-12001", "12000,12005-12007"}) {
    const test::ScopedEnvironment step({{"SLURM_PROCID", "0"},
                                        {"SLURM_STEP_NUM_TASKS", "2"},
                                        {"SLURM_STEP_NUM_NODES", "1"},
                                        {"SLURM_STEP_NODELIST", "n1"},
                                        {"SLURM_STEP_RESV_PORTS", reserved}});
    const Endpoint first{"127.0.0.1", 12000};
    {
      const OpenedStore master = open_as(0, "");
      EXPECT_NO_THROW(listen_on(first)) << reserved;
    }
    const Fd pmi = listen_on(first);
    const OpenedStore master = open_as(0, "");
    expect_one_store(*master.store, *open_as(1, "").store);
    if (std::string_view(reserved).ends_with("12007")) {
      EXPECT_ERROR(listen_on(Endpoint{"127.0.0.1", 12007}), unavailable, "taken");
    }
  }
}

TEST(FileRendezvous, ItsVersionIsTwoOnlyForSeveralAddresses) {
  const test::TemporaryFolder folder;
  const std::string path = folder.path() / "job";
  const AddressRecord one{{{"10.0.0.1", 5}}, "abc"};
  const AddressRecord two{{{"10.0.0.1", 5}, {"fd00::1", 5}}, "abc"};
  for (const auto& [record, expected] : {std::pair{one, "rollcall-rendezvous 1 10.0.0.1:5 abc"},
                                         {two, "rollcall-rendezvous 2 10.0.0.1:5,[fd00::1]:5 abc"}}) {
    write_address_file(path, record);
    std::string line;
    std::getline(std::ifstream(path), line);
    EXPECT_EQ(line, expected);
    EXPECT_EQ(read_address_file(path), record);
  }
}

TEST(Handler, OpensItsOwnScheme) {
  const auto shared = std::make_shared<MemoryStore>();
  const auto seen = std::make_shared<RendezvousRequest>();
  const std::string scheme = "mem" + to_hex(random_bytes(4));
  register_rendezvous_handler(scheme, [=](const RendezvousRequest& request) -> std::shared_ptr<Store> {
    if (request.location == "broken") throw std::runtime_error("no luck");
    *seen = request;
    return shared;
  });
  const Rendezvous result = rendezvous(scheme + "://here?rank=2&world_size=3&run_id=r&colour=red");
  result.store->set("k", "v");
  EXPECT_EQ(shared->get("r/k"), "v");
  EXPECT_EQ(result.run_id, "r");
  EXPECT_EQ(seen->location, "here");
  EXPECT_EQ(seen->rank, 2);
  EXPECT_EQ(seen->parameters, (std::map<std::string, std::string>{{"colour", "red"}}));
  EXPECT_ERROR(rendezvous(scheme + "://broken"), unavailable, "no luck");
  EXPECT_ERROR(rendezvous("unheard://of"), invalid_argument, scheme);
  const RendezvousHandler other = [](const RendezvousRequest&) { return nullptr; };
  EXPECT_ERROR(register_rendezvous_handler("TCP", other), invalid_argument, "already");
  EXPECT_ERROR(register_rendezvous_handler("a://", other), invalid_argument, "'a://'");
}

}  // namespace
}  // namespace rollcall::detail
