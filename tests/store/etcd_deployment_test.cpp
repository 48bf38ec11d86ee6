// etcd as clusters run it: with passwords, learners, slow links, stuck name servers and compaction.
#include <netinet/in.h>

#include <fstream>

#include "servers.h"
#include "support/command.h"
#include "support/etcd.h"
#include "support/network.h"

namespace rollcall::test {
namespace {

using namespace std::chrono_literals;
using detail::concat;

std::string etcdctl(const std::string& endpoint, const std::string& script) {
  Process shell({"sh", "-ec", script}, {{"ETCDCTL_API", "3"}, {"ETCDCTL_ENDPOINTS", endpoint}});
  EXPECT_TRUE(ends_with(shell, 0));
  return shell.output();
}

constexpr const char* kEnableAuth =
    "etcdctl user add root:r; etcdctl user add 'job: pass\"word'; etcdctl role add jobs; "
    "etcdctl role grant-permission --prefix jobs readwrite jobs/; etcdctl user grant-role job jobs; etcdctl "
    "auth enable";

TEST(EtcdWithPasswords, LogsInAndRenewsItsToken) {
  REQUIRE_PROGRAMS("etcd", "etcdctl", "openssl");
  const TemporaryFolder folder;
  const std::string key = folder.path() / "key";
  ASSERT_TRUE(ends_with(Process({"openssl", "rand", "-hex", "-out", key, "32"}), 0));
  EtcdServers servers(
      1, "http", {"--bcrypt-cost=4", concat("--auth-token=jwt,sign-method=HS256,ttl=2s,priv-key=", key)});
  servers.leader();
  const auto open = [&](const char* user, const char* password, const char* prefix = "jobs/a") {
    return EtcdStore(
        {.endpoints = servers.endpoints(), .prefix = prefix, .user = user, .password = password});
  };
  EtcdStore early = open("job", " pass\"word");
  etcdctl(servers.endpoints()[0], kEnableAuth);
  EtcdStore store = open("job", " pass\"word");

  // The tokens expire during the first wait, and the change of roles outdates them during the second.
  EXPECT_ERROR(store.get("never", 3s), timeout);
  auto waiting = in_background([&] { return store.get("k", kPatience); });
  etcdctl(servers.endpoints()[0], "etcdctl --user root:r role add other");
  EXPECT_EQ(early.add("k", 1), 1);
  EXPECT_EQ(waiting.get(), "1");

  EXPECT_ERROR(open("", ""), unauthenticated, "ROLLCALL_ETCD_USER");
  EXPECT_ERROR(open("job", "wrong"), unauthenticated, "invalid user ID or password");
  EXPECT_ERROR(open("job", " pass\"word", "elsewhere"), unauthenticated, "permission denied", "'elsewhere/'");

  Process job(command({"run", "-n", "2", "--", built_program("launched_worker")}),
              {{"ROLLCALL_MASTER", concat("etcd://", servers.endpoints()[0], "/jobs/b")},
               {"ROLLCALL_LOG", "trace"},
               {"ROLLCALL_ETCD_USER", "job"},
               {"ROLLCALL_ETCD_PASSWORD", " pass\"word"}});
  EXPECT_TRUE(ends_with(job, 0, {"rank 1/2"}));
  EXPECT_EQ(job.output().find("pass\"word"), std::string::npos);
}

TEST(EtcdWithPasswords, AFailureOfTlsIsExplainedAtOnce) {
  REQUIRE_PROGRAMS("etcd", "etcdctl", "openssl");
  const TemporaryFolder folder;
  const std::string file = folder.path() / "certificate";
  ASSERT_TRUE(ends_with(Process({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                                 "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=root", "-addext",
                                 "subjectAltName=IP:127.0.0.1", "-keyout", file + ".key", "-out", file}),
                        0));
  const EtcdServers secure(1, "https",
                           {"--bcrypt-cost=4", "--cert-file=" + file, "--key-file=" + file + ".key",
                            "--client-cert-auth", "--trusted-ca-file=" + file});
  EtcdServers plain;
  plain.leader();
  const auto open = [&](const EtcdServers& servers) {
    return EtcdStore({.endpoints = servers.endpoints(),
                      .ca_file = file,
                      .cert_file = file,
                      .key_file = file + ".key",
                      .connect_timeout = kPatience});
  };
  EXPECT_EQ(open(secure).add("n", 1), 1);
  EXPECT_ERROR(open(plain), unauthenticated, "does not speak TLS");
  EXPECT_ERROR(EtcdStore({.endpoints = secure.endpoints(), .connect_timeout = kPatience}), unauthenticated,
               "speaks TLS", "ca_file");

  etcdctl("https://" + secure.endpoints()[0], concat("export ETCDCTL_CACERT=", file, " ETCDCTL_CERT=", file,
                                                     " ETCDCTL_KEY=", file, ".key; ", kEnableAuth));
  EXPECT_ERROR(open(secure), unauthenticated, "common name", "ROLLCALL_ETCD_USER");
}

// A mock, since no etcd 3.6 can be installed here. Its answer is ErrGRPCNotSupportedForLearner of that
// version's api/v3rpc/rpctypes/error.go, as the gateway writes it.
TEST(EtcdMembers, ALearnerIsPassedOver) {
  REQUIRE_PROGRAMS("etcd");
  EtcdServers servers;
  servers.leader();
  const detail::Fd listener = detail::listen_on(detail::Endpoint{"127.0.0.1", 0});
  auto adding = in_background([&] {
    return EtcdStore({.endpoints = {endpoint_of(listener), servers.endpoints()[0]}}).add("n", 1);
  });
  const BareSocket learner = BareSocket::from(listener);
  learner.receive(1);
  const std::string body = R"({"code":9,"message":"etcdserver: rpc not supported for learner"})";
  learner.send(concat("HTTP/1.1 400 Bad Request\r\nContent-Length: ", body.size(), "\r\n\r\n", body));
  EXPECT_EQ(adding.get(), 1);
}

TEST(EtcdMembers, OneWhoseNameHangsInDnsIsPassedOver) {
  REQUIRE_PROGRAMS("etcd", "unshare");
  REQUIRE_OWN_LOOPBACK();
  EtcdServers servers;
  servers.leader();
  const detail::Fd name_server(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const detail::Address address = detail::resolve({"127.0.0.1", 53}).front();
  ASSERT_EQ(::bind(name_server.get(), address.get(), address.length), 0);
  const TemporaryFolder folder;
  std::ofstream(folder.path() / "resolv.conf") << "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n";

  // The look-up would take longer than the test waits.
  Process client({"unshare", "--mount", "sh", "-ec",
                  "mount --bind \"$0/resolv.conf\" /etc/resolv.conf; exec \"$@\"", folder.path(),
                  built_program("rollcall"), "store", "set", "k", "v", "--timeout", "20s", "--master",
                  concat("etcd://stuck.test:2379,", servers.endpoints()[0])});
  EXPECT_TRUE(ends_with(client, 0));
  EXPECT_TRUE(detail::wait_until_ready(name_server.get(), POLLIN, detail::Clock::now()));
}

TEST(EtcdOverASlowLink, ARequestGoesOnForAsLongAsItsBytesMove) {
  REQUIRE_PROGRAMS("etcd", "tc");
  REQUIRE_NETWORK();
  const Network network(2);
  const TemporaryFolder folder;
  Process etcd(network.on(
      0, {"etcd", "--data-dir", folder.path() / "data", "--listen-client-urls=http://10.77.0.1:2379",
          "--advertise-client-urls=http://10.77.0.1:2379"}));
  network.enter(1);
  EtcdStore store({.endpoints = {"10.77.0.1:2379"}});
  Store::Keys keys;
  for (int i = 0; i < 20; ++i) keys.push_back(concat("k", i));
  const Store::Values values(keys.size(), std::string(1 << 20, 'x'));
  store.multi_set(keys, values);

  // Each takes longer than a request may stand still.
  network.shell(0, "tc qdisc add dev eth0 root tbf rate 20mbit burst 64kb latency 50ms");
  network.shell(1, "tc qdisc add dev eth0 root tbf rate 1200kbit burst 16kb latency 50ms");
  EtcdStore uploader({.endpoints = {"10.77.0.1:2379"}});
  auto uploading = in_background([&] { uploader.set("up", values[0]); });
  EXPECT_TRUE(store.multi_get(keys) == values);
  uploading.get();
}

TEST(EtcdHistory, StaysShortWithTheDocumentedSetting) {
  REQUIRE_PROGRAMS("etcd", "etcdctl");
  EtcdServers servers(1, "http", {"--auto-compaction-retention=1s"});
  servers.leader();
  EtcdStore store({.endpoints = servers.endpoints(), .prefix = "job"});
  const auto has_first_revision = [&] {
    return etcdctl(servers.endpoints()[0], "etcdctl get --rev=2 job/ --prefix || true").find("compacted") ==
           std::string::npos;
  };
  const auto pass_barrier = [&] {
    auto other = in_background([&] { store_barrier(store, "b", 1, 2, kPatience); });
    store_barrier(store, "b", 0, 2, kPatience);
    other.get();
  };
  EXPECT_TRUE(eventually([&] {
    pass_barrier();
    return !has_first_revision();
  }));
  pass_barrier();
}

}  // namespace
}  // namespace rollcall::test
