// Elastic jobs on each kind of store, and where the way to the store fails.
#include "base/settings.h"
#include "elastic_job.h"
#include "support/requirements.h"

#ifdef ROLLCALL_HAS_ETCD
#include "support/etcd.h"
#endif

namespace rollcall::test {
namespace {

void expect_a_job_to_restart_on_its_old_keys(const std::string& master) {
  ElasticJob killed(master, 2);
  killed.add({}, "worker2.0 has rank 2, late");
  for (const int rank : {0, 1, 2}) killed.kill(rank);
  ElasticJob restarted(master, 2, kImpatient);
  EXPECT_TRUE(says(restarted[1], "all", "0=worker0 1=worker1 of 2"));
  EXPECT_TRUE(restarted.works_to_the_end());
}

TEST(ElasticJobs, RestartOnAHostedStore) {
  const SeparateStore store;
  expect_a_job_to_restart_on_its_old_keys(store.url());
}

TEST(ElasticJobs, OutliveTheirLeadersBehindAProxy) {
  const SeparateStore store;
  expect_a_job_to_outlive_its_leaders(store.url("parallel") + "&run_id=run");
}

TEST(ElasticJobs, GetPastAFrozenProxy) {
  const SeparateStore store;
  ElasticJob job(store.url("parallel"), 1, kImpatient);
  job.add({}, "worker1.0 has rank 1, late");
  job.add({}, "worker2.0 has rank 2, late");
  job[0].freeze();  // It came first, so it runs the proxy.
  job.replace(0, 1);
  EXPECT_TRUE(job.works_to_the_end());
}

TEST(ElasticJobs, GetPastAProxyThatHasGivenTheStoreUp) {
  SeparateStore store;
  ElasticJob job(store.url("parallel"), 2, kImpatient + Environment{{"ROLLCALL_LOG", "info"}});
  store.server().freeze();
  // The leader's requests go unanswered meanwhile, so the proxy gives up.
  const Answer joined = job.start({{"ROLLCALL_JOIN_TIMEOUT", concat(3 * kPeerTimeout)}}).ask("join");
  EXPECT_TRUE(joined.is("timeout"));
  EXPECT_TRUE(says(job[1], "call 0", "worker1.0 reached worker0.0"));
  store.server().signal(SIGCONT);
  job.add({}, "worker2.0 has rank 2, late").await("dialling the master");
  EXPECT_TRUE(job.works_to_the_end());
}

#ifdef ROLLCALL_HAS_ETCD
TEST(ElasticJobs, OutliveTheirLeadersAndRestartOnEtcd) {
  REQUIRE_PROGRAMS("etcd");
  const EtcdServers etcd;
  const std::string master = concat("etcd://", etcd.endpoints().front(), "/job");
  expect_a_job_to_outlive_its_leaders(master);
  expect_a_job_to_restart_on_its_old_keys(master);
}
#endif

TEST(ElasticJobs, OutliveTheirLeadersAndRestartOnPyTorchsStore) {
  const auto prefix = detail::read_variable("ROLLCALL_TORCH_PREFIX");
  const std::string python = (prefix ? prefix->value : "$ROLLCALL_TORCH_PREFIX") + "/bin/python";
  REQUIRE_PROGRAMS(python);
  REQUIRE_OWN_LOOPBACK();  // PyTorch listens on every interface, and asks DNS about each connection.
  Process server({python, TORCH_PEER, "libuv", ""});
  const std::string master = "c10d://127.0.0.1:" + server.await("listening on port ");
  expect_a_job_to_outlive_its_leaders(master);
  expect_a_job_to_restart_on_its_old_keys(master);
}

}  // namespace
}  // namespace rollcall::test
