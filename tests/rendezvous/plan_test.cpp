// Which settings and launchers give which rank, world size and master.

#include <gmock/gmock.h>
#include <rollcall/launch_info.h>

#include "base/text.h"
#include "rendezvous/announce.h"
#include "rendezvous/plan.h"
#include "rendezvous/url.h"
#include "support/errors.h"
#include "support/process.h"

namespace rollcall::detail {
namespace {

using test::Environment;
using test::ScopedEnvironment;

std::string place_under(const Environment& variables, const RendezvousSettings& request = {}) {
  const ScopedEnvironment scope(variables);
  const RendezvousPlan plan = plan_rendezvous(request);
  return concat(plan.launcher, ' ', plan.rank, '/', plan.world_size, plan.run_id.empty() ? "" : " ",
                plan.run_id);
}

Environment operator+(Environment inner, Environment outer) {
  inner.merge(outer);
  return inner;
}

const Environment kPlain{
    {"RANK", "1"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "localhost"}, {"MASTER_PORT", "5"}};
const Environment kPaddle{
    {"PADDLE_TRAINER_ID", "2"}, {"PADDLE_TRAINERS_NUM", "3"}, {"PADDLE_MASTER_ENDPOINT", "127.0.0.1:6"}};
const Environment kOpenMpi{
    {"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "4"}, {"PMIX_NAMESPACE", "77"}};
const Environment kMpich{{"PMI_RANK", "4"}, {"PMI_SIZE", "5"}, {"PMI_FD", "9"}, {"MPI_LOCALNRANKS", "2"}};
const Environment kSlurm{{"SLURM_PROCID", "5"},  {"SLURM_STEP_NUM_TASKS", "6"},       {"SLURM_NTASKS", "60"},
                         {"SLURM_JOB_ID", "41"}, {"SLURM_STEP_NODELIST", "n[08-10]"}, {"SLURM_STEP_ID", "2"}};

TEST(Plan, WithNoSettingsAProgramIsAJobOfOne) {
  EXPECT_EQ(place_under({}), "none 0/1");
  EXPECT_EQ(plan_rendezvous({}).join_timeout, Duration(900));
  EXPECT_EQ(launch_info().world_size, 1);
}

TEST(Plan, TheInnermostLauncherGivesAllValues) {
  EXPECT_EQ(place_under(kSlurm), "slurm 5/6 41.2");
  EXPECT_EQ(place_under(kMpich + kSlurm), "mpich 4/5");
  EXPECT_EQ(place_under(kOpenMpi + kMpich + kSlurm), "openmpi 3/4 77");
  EXPECT_EQ(place_under(kPaddle + kOpenMpi + kSlurm), "paddle 2/3");
  EXPECT_EQ(place_under(kPlain + kPaddle + kSlurm), "env 1/2");
  EXPECT_EQ(place_under(kSlurm + Environment{{"WORLD_SIZE", "9"}}), "slurm 5/6 41.2");
  EXPECT_EQ(place_under(kSlurm + Environment{{"PMI_RANK", "5"}, {"PMI_SIZE", "6"}}), "slurm 5/6 41.2");
}

TEST(Plan, ASlurmBatchScriptIsNoLauncher) {
  EXPECT_EQ(place_under({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_JOB_ID", "3"}}), "none 0/1");
}

TEST(Plan, AnIndexedJobNeedsItsSizeFromTheManifest) {
  EXPECT_EQ(
      place_under(
          {{"JOB_COMPLETION_INDEX", "2"}, {"ROLLCALL_WORLD_SIZE", "3"}, {"ROLLCALL_MASTER", "a-0.a:1"}}),
      "kubernetes 2/3");
  EXPECT_ERROR(place_under({{"JOB_COMPLETION_INDEX", "0"}}), invalid_argument, "JOB_COMPLETION_INDEX='0'",
               "ROLLCALL_WORLD_SIZE");
}

TEST(Plan, AFieldBeatsItsVariableWhichBeatsTheLauncher) {
  const Environment own{{"ROLLCALL_RANK", "6"}, {"ROLLCALL_WORLD_SIZE", "9"}, {"ROLLCALL_RUN_ID", "mine"}};
  EXPECT_EQ(place_under(own + kPlain), "env 6/9 mine");
  EXPECT_EQ(place_under(own + kPlain, {.master_endpoint = "env://?rank=7&run_id=url"}), "env 7/9 url");
  EXPECT_EQ(place_under(own + kPlain, {.master_endpoint = "h:1?rank=7", .rank = 8, .run_id = "field"}),
            "env 8/9 field");
  EXPECT_EQ(place_under({{"RANK", "abc"}}, {.master_endpoint = "h:1", .rank = 1, .world_size = 2}),
            "env 1/2");
}

TEST(Plan, AJobOfSeveralLaunchesIgnoresTheirIds) {
  EXPECT_EQ(place_under(kSlurm, {.master_endpoint = "h:1", .rank = 7, .world_size = 12}), "slurm 7/12");
}

TEST(Plan, FindsTheJoinTimeoutAndTheToken) {
  const ScopedEnvironment paddle(
      Environment{{"FLAGS_stop_check_timeout", "70"}, {"ROLLCALL_TOKEN", " secret\r"}});
  EXPECT_EQ(plan_rendezvous({}).join_timeout, Duration(70));
  const ScopedEnvironment own(Environment{{"ROLLCALL_JOIN_TIMEOUT", "500ms"}});
  EXPECT_EQ(plan_rendezvous({}).join_timeout, Duration(0.5));
  EXPECT_EQ(plan_rendezvous({.master_endpoint = "env://?timeout=2m"}).join_timeout, Duration(120));
  EXPECT_EQ(plan_rendezvous({.join_timeout = forever}).join_timeout, forever);
  EXPECT_EQ(plan_rendezvous({}).credentials.token, "secret");
  EXPECT_EQ(plan_rendezvous({.token = "field"}).credentials.token, "field");
}

TEST(Plan, TlsIsASwitchThatNeedsAToken) {
  EXPECT_FALSE(plan_rendezvous({.token = "t"}).credentials.tls);
  EXPECT_ERROR(plan_rendezvous({.tls = true}), invalid_argument, "ROLLCALL_TLS", "ROLLCALL_TOKEN");
  EXPECT_ERROR(place_under({{"ROLLCALL_TLS", "maybe"}}), invalid_argument, "ROLLCALL_TLS='maybe'");
  const ScopedEnvironment on(Environment{{"ROLLCALL_TLS", " Yes\r"}});
  EXPECT_TRUE(plan_rendezvous({.token = "t"}).credentials.tls);
  EXPECT_FALSE(plan_rendezvous({.tls = false}).credentials.tls);
}

TEST(Plan, AnEtcdUrlWithAPasswordIsRefusedWithoutShowingIt) {
  for (const char* url :
       {"etcd://me:hunter2@e:2379/job", "ETCD://me:hunter2/x?y@e:2379", "etcd://e:2379?password=hunter2"}) {
    try {
      plan_rendezvous({.master_endpoint = url});
      ADD_FAILURE() << url;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("ROLLCALL_ETCD_PASSWORD"));
      EXPECT_THAT(error.what(), testing::Not(testing::HasSubstr("hunter2")));
    }
  }
  EXPECT_NO_THROW(parse_url({"url", "etcd://e:2379/team@lab?run_id=a@1"}));
}

TEST(Plan, AcceptsSettingsAsPeopleTypeThem) {
  EXPECT_EQ(place_under({{"RANK", " 1\r"},
                         {"WORLD_SIZE", "2 "},
                         {"ROLLCALL_RANK", ""},
                         {"MASTER_ADDR", "::1"},
                         {"MASTER_PORT", "29500\r"}}),
            "env 1/2");
  for (const char* master : {"TCP://localhost:1/", " 127.0.0.1:1\r", "tcp://[::1]:1/?hosted=True",
                             "h:1?Hosted=1&", "file:///tmp/a%20b", "FILE://localhost/tmp/a"}) {
    EXPECT_EQ(place_under({{"ROLLCALL_MASTER", master}}, {.rank = 1, .world_size = 2}), "none 1/2") << master;
  }
}

TEST(Plan, ABadVariableIsNamedWithItsValue) {
  const auto with = [](const char* name, const char* value) {
    place_under(Environment{{name, value}} + kPlain);
  };
  EXPECT_ERROR(with("RANK", "abc"), invalid_argument, "RANK='abc'");
  EXPECT_ERROR(with("RANK", "2"), invalid_argument, "RANK='2'", "WORLD_SIZE='2'");
  EXPECT_ERROR(with("RANK", ""), invalid_argument, "WORLD_SIZE='2' comes without a rank");
  EXPECT_ERROR(with("WORLD_SIZE", ""), invalid_argument, "RANK='1' comes without a world size");
  EXPECT_ERROR(with("WORLD_SIZE", "1048577"), invalid_argument, "WORLD_SIZE='1048577'");
  EXPECT_ERROR(with("MASTER_PORT", "70000"), invalid_argument, "MASTER_PORT='70000'");
  EXPECT_ERROR(with("MASTER_PORT", ""), invalid_argument, "MASTER_ADDR='localhost'", "MASTER_PORT");
  EXPECT_ERROR(with("MASTER_ADDR", "host:5"), invalid_argument, "MASTER_ADDR='host:5'");
  EXPECT_ERROR(with("MASTER_ADDR", ""), invalid_argument, "needs a master");
  EXPECT_ERROR(with("ROLLCALL_JOIN_TIMEOUT", "soon"), invalid_argument, "ROLLCALL_JOIN_TIMEOUT='soon'");
  EXPECT_ERROR(with("ROLLCALL_INTERFACE", "none9"), invalid_argument, "ROLLCALL_INTERFACE='none9'");
  EXPECT_ERROR(place_under({{"PMI_PORT", "h:1"}, {"PMI_ID", "0"}}), invalid_argument, "-pmi-port");
}

TEST(Plan, ABadUrlIsShownWhole) {
  const auto with = [](const char* url) { place_under(Environment{{"ROLLCALL_MASTER", url}} + kPlain); };
  EXPECT_ERROR(with("tcp://h:70000"), invalid_argument, "ROLLCALL_MASTER='tcp://h:70000' has no valid port");
  EXPECT_ERROR(with("tcp://h"), invalid_argument, "ROLLCALL_MASTER='tcp://h' has no port");
  EXPECT_ERROR(with("::1:29500"), invalid_argument, "[::1]:29500");
  EXPECT_ERROR(with("h:0"), invalid_argument, "port 0");
  EXPECT_ERROR(with("redis://h:1"), invalid_argument, "'redis://h:1'", "env://", "file://", "tcp://");
  EXPECT_ERROR(with("h:1?worldsize=2"), invalid_argument, "unknown parameter 'worldsize'");
  EXPECT_ERROR(with("h:1?rank=0&rank=1"), invalid_argument, "'rank' twice");
  EXPECT_ERROR(with("h:1?rank=x"), invalid_argument, "ROLLCALL_MASTER's rank='x'");
  EXPECT_ERROR(with("h:1?hosted"), invalid_argument, "no value for 'hosted'");
  EXPECT_ERROR(with("file://shared/job"), invalid_argument, "absolute path");
  EXPECT_ERROR(with("env://h:1"), invalid_argument, "takes no address");
}

TEST(Url, DecodesEscapes) {
  const Url url = parse_url({"url", "Mine://a%20b/c%?key=x%26y%3"});
  EXPECT_EQ(url.scheme, "mine");
  EXPECT_EQ(url.location, "a b/c%");
  EXPECT_EQ(url.parameters.at("key"), "x&y%3");
  EXPECT_EQ(parse_url({"url", "file:///a%41"}).location, "/aA");
}

TEST(NodeList, GivesItsFirstHost) {
  const auto first = [](const char* list) { return first_host({"LIST", list}); };
  EXPECT_EQ(first("a1,b2"), "a1");
  EXPECT_EQ(first("n[008-010,015],gpu[1-2]"), "n008");
  EXPECT_EQ(first("n[7,9]"), "n7");
  EXPECT_EQ(first("r[1-2]n[3-4]"), "r1n3");
  EXPECT_EQ(first("n[1-2]-ib"), "n1-ib");
  for (const char* bad : {"n[1-2", "n[]", "n[a]", ",a", "n1]"})
    EXPECT_ERROR(first(bad), invalid_argument, bad);
}

TEST(PmiReply, TakesPairsInAnyOrder) {
  EXPECT_EQ(parse_pmi_reply("value=h:1  rc=0 new=x cmd=get_result ", "get_result")["value"], "h:1");
  EXPECT_ERROR(parse_pmi_reply("cmd=get_result rc=-1 msg=no_key", "get_result"), unavailable, "no_key");
  EXPECT_ERROR(parse_pmi_reply("cmd=abort", "get_result"), unavailable, "cmd=abort");
}

}  // namespace
}  // namespace rollcall::detail
