// Whole jobs with ROLLCALL_TLS, and who else they talk to.
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <rollcall/store.h>
#include <sys/socket.h>

#include <csignal>
#include <list>

#include "launchers/elastic_jobs.h"
#include "support/errors.h"

namespace rollcall::test {
namespace {

const Environment kEncrypted{{"ROLLCALL_TLS", "1"}, {"ROLLCALL_TOKEN", "open sesame"}};

/// Every packet of this thread's network, from now on.
class Capture {
 public:
  Capture() {
    const int room = 256 << 20;
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room);
  }

  std::string take() const {
    std::string bytes;
    std::vector<char> packet(1 << 17);
    for (ssize_t got = 0; (got = ::recv(socket_.get(), packet.data(), packet.size(), MSG_DONTWAIT)) > 0;)
      bytes.append(packet.data(), got);
    return bytes;
  }

 private:
  const detail::Fd socket_ =
      detail::checked_fd(::socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, htons(ETH_P_ALL)), "cannot capture");
};

// A job of two nodes with a proxy each, which `status`, `call` and `store` look into.
std::string capture_job(const std::string& tls, const std::string& transport) {
  const Capture capture;
  const Environment credentials{{"ROLLCALL_TLS", tls}, {"ROLLCALL_TOKEN", "open sesame"}};
  Environment variables = credentials;
  variables["ROLLCALL_TRANSPORT"] = transport;
  std::list<Process> nodes;
  for (const char* node : {"0", "1"}) {
    nodes.emplace_back(
        command({"run", "-n", "2", "--nnodes", "2", "--master", "127.0.0.1:29500", "--node-rank", node, "--",
                 "sh", "-c", "ROLLCALL_NAME=codename$RANK exec \"$0\" hold"}) +
            worker(),
        variables);
  }
  nodes.front().await("holding");
  // The first two get the credentials from the running job.
  EXPECT_TRUE(ends_with(Process(command({"status"})), 0, {"codename3"}));
  EXPECT_TRUE(
      ends_with(Process(command({"call", "codename2", "shout", "\"from outside\""})), 0, {"FROM OUTSIDE"}));
  EXPECT_TRUE(ends_with(
      Process(command({"store", "set", "hidden-key", "hidden-value", "--master", "127.0.0.1:29500"}),
              credentials),
      0));
  nodes.front().tell("");
  for (Process& node : nodes) EXPECT_TRUE(ends_with(node, 0));
  return capture.take();
}

TEST(Encryption, ACaptureOfAJobHoldsNoArgumentResultNameOrKey) {
  REQUIRE_OWN_LOOPBACK();
  const std::string plain = capture_job("0", "tcp");
  const std::string encrypted = capture_job("1", "tcp") + capture_job("1", "capnp");
  EXPECT_GT(encrypted.size(), plain.size());
  for (const char* secret :
       {"a quiet word", "A QUIET WORD", "from outside", "FROM OUTSIDE", "shout", "codename", "hidden-key",
        "hidden-value", "rollcall/master", "rollcall.run", "ROLLCALL"}) {
    EXPECT_NE(plain.find(secret), std::string::npos) << secret;
    EXPECT_EQ(encrypted.find(secret), std::string::npos) << secret;
  }
}

TEST(Encryption, RunNeedsNothingElseOnOneHostAndPassesItToAddedWorkers) {
  Process run(command({"run", "-n", "1", "--elastic"}) + elastic_worker(), {{"ROLLCALL_TLS", "1"}});
  const std::string master = run.await("status --master ");
  await_worker(run, 0);
  Process added(command({"run", "-n", "1", "--join", master}) + elastic_worker());
  await_worker(added, 1);
  for (Process* each : {&run, &added}) finish(*each);
  for (Process* each : {&run, &added}) EXPECT_TRUE(ends_with(*each, 0, {"has finished"}));

  EXPECT_TRUE(ends_with(Process(command({"run", "-n", "1", "--nnodes", "2", "--node-rank", "0", "--master",
                                         "127.0.0.1:1", "true"}),
                                {{"ROLLCALL_TLS", "1"}}),
                        2, {"needs a token"}));
}

TEST(Encryption, LastsUntilAShutdownAtExit) {
  EXPECT_TRUE(ends_with(Process(command({"run", "-n", "2", "--"}) + worker({"at-exit"}), kEncrypted), 0,
                        {"[0] shut down at exit", "[1] shut down at exit"}));
}

TEST(Encryption, AStoreAndItsClientsMustAgree) {
  const TcpStore encrypted({.endpoint = "127.0.0.1:0", .is_master = true, .token = "t", .tls = true});
  const TcpStore plain({.endpoint = "127.0.0.1:0", .is_master = true, .token = "t"});
  EXPECT_EQ(TcpStore({.endpoint = encrypted.endpoint(), .token = "t", .tls = true}).add("n", 1), 1);
  EXPECT_ERROR(TcpStore({.endpoint = encrypted.endpoint(), .token = "t"}), unauthenticated,
               "only the server has TLS");
  EXPECT_ERROR(TcpStore({.endpoint = plain.endpoint(), .token = "t", .tls = true}), unauthenticated,
               "only the client has TLS");
  EXPECT_ERROR(TcpStore({.endpoint = encrypted.endpoint(), .token = "u", .tls = true}), unauthenticated,
               "ROLLCALL_TOKEN");
  EXPECT_ERROR(TcpStore({.endpoint = "127.0.0.1:0", .is_master = true, .tls = true}), invalid_argument,
               "needs a token");
  EXPECT_ERROR(C10dStore({.endpoint = encrypted.endpoint(), .connect_timeout = Duration(0.05)}), timeout,
               "hung up");
}

TEST(Encryption, WorkersMustAgreeEvenIfTheirStoreChecksNothing) {
  TcpStore store({.endpoint = "127.0.0.1:0", .is_master = true});
  const auto start = [&](int rank, const char* tls) {
    return Process(worker(),
                   {{"ROLLCALL_MASTER", concat("c10d://", store.endpoint(), "?world_size=2&rank=", rank)},
                    {"ROLLCALL_TOKEN", "t"},
                    {"ROLLCALL_TLS", tls}});
  };
  Process master = start(0, "1");
  EXPECT_TRUE(ends_with(start(1, "0"), 1, {"ROLLCALL_TLS"}));
  EXPECT_TRUE(ends_with(start(1, "1"), 0));
  EXPECT_TRUE(ends_with(master, 0, {"does not cover PyTorch's store"}));
}

TEST(Encryption, AWorkersPortTakesNothingInTheClearAndAnyClientWithTheKey) {
  REQUIRE_PROGRAMS("openssl");
  const ReservedPort port;
  Environment variables = kEncrypted;
  variables["ROLLCALL_WORKER_ENDPOINT"] = port.endpoint();
  Process alone(worker({"hold"}), variables);
  alone.await("holding");
  const Words status = command({"status", "--worker", port.endpoint()});
  EXPECT_TRUE(ends_with(Process(status, kEncrypted), 0, {"worker0"}));
  EXPECT_TRUE(ends_with(Process(status, {{"ROLLCALL_TOKEN", "open sesame"}}), 1, {"ROLLCALL_TLS=1"}));

  // The way in which docs/wire-formats.md derives the key.
  const std::string script =
      "key=$(printf tls | openssl dgst -sha256 -hmac \"$ROLLCALL_TOKEN\" -r | cut -c-64); "
      "openssl s_client -connect $0 -psk $key -psk_identity rollcall-1 </dev/null";
  Process client({"sh", "-c", script, port.endpoint()}, kEncrypted);
  EXPECT_TRUE(ends_with(client, 0, {"Reused, TLSv1.3", "TLS_AES_128_GCM_SHA256"}));
  // OpenSSL reports a classical key exchange in the first way, and a post-quantum one in the second.
  EXPECT_TRUE(has_said(client, "Temp Key: ") || has_said(client, "group: X25519MLKEM")) << client.output();
  alone.tell("");
  EXPECT_TRUE(ends_with(alone, 0, {"only the server has TLS"}));
}

TEST(Encryption, AServerWithACertificateInPlaceOfTheKeyIsRefused) {
  REQUIRE_PROGRAMS("openssl");
  const TemporaryFolder folder;
  const ReservedPort port;
  const std::string script =
      "cd $0; openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout key -out cert; "
      "exec openssl s_server -accept $1 -key key -cert cert";
  Process impostor({"sh", "-ec", script, folder.path(), port.endpoint()});
  impostor.await("ACCEPT");
  EXPECT_ERROR(TcpStore({.endpoint = port.endpoint(), .token = "t", .tls = true}), unauthenticated,
               "certificate");
}

}  // namespace
}  // namespace rollcall::test
