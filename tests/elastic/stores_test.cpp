// Elastic jobs on stores that are not rollcall's own.
#include "base/settings.h"
#include "elastic_job.h"
#include "support/requirements.h"

#ifdef ROLLCALL_HAS_ETCD
#include "support/etcd.h"
#endif

namespace rollcall::test {
namespace {

#ifdef ROLLCALL_HAS_ETCD
TEST(ElasticJobs, OutliveTheirLeadersOnEtcd) {
  REQUIRE_PROGRAMS("etcd");
  const EtcdServers etcd;
  expect_jobs_to_outlive_their_leaders(concat("etcd://", etcd.endpoints().front(), "/job"));
}
#endif

TEST(ElasticJobs, OutliveTheirLeadersOnPyTorchsStore) {
  const auto prefix = detail::read_variable("ROLLCALL_TORCH_PREFIX");
  const std::string python = (prefix ? prefix->value : "$ROLLCALL_TORCH_PREFIX") + "/bin/python";
  REQUIRE_PROGRAMS(python);
  REQUIRE_OWN_LOOPBACK();  // PyTorch listens on every interface, and asks DNS about each connection.
  Process server({python, TORCH_PEER, "libuv", ""});
  expect_jobs_to_outlive_their_leaders("c10d://127.0.0.1:" + server.await("listening on port "));
}

}  // namespace
}  // namespace rollcall::test
