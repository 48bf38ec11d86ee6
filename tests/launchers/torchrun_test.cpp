// PyTorch's launcher, whose agent hosts the store.

#include "base/settings.h"
#include "launchers/launching.h"

namespace rollcall::test {
namespace {

class Torchrun : public testing::Test {
 protected:
  void SetUp() override {
    const auto prefix = detail::read_variable("ROLLCALL_TORCH_PREFIX");
    program = prefix ? prefix->value + "/bin/torchrun" : "torchrun";
    REQUIRE_PROGRAMS(program);
    REQUIRE_NETWORK();
    network.emplace(2);
  }

  Words torchrun(int host, int count, const Words& options = {}) const {
    return network->on(host, Words{"env", "TMPDIR=" + folder.path().string(), program, "--no-python",
                                   "--nproc-per-node", concat(count)} +
                                 options);
  }

  TemporaryFolder folder;
  std::string program;
  std::optional<Network> network;
};

TEST_F(Torchrun, RunsTheExamples) { EXPECT_TRUE(examples_run_under(torchrun(0, 3))); }

TEST_F(Torchrun, RestartsInTheSameStore) {
  Process job(torchrun(0, 3, {"--max-restarts", "1"}) + worker({"crash=1", "rounds=2"}));
  EXPECT_TRUE(ends_with(job, 0, places("torchrun", {3}, 1)));
}

TEST_F(Torchrun, RunsOnHostsWithUnequalCounts) {
  const Words common{"--nnodes", "2", "--master-addr", "host0", "--master-port", "29500", "--node-rank"};
  Process first(torchrun(0, 2, common + Words{"0"}) + worker());
  Process second(torchrun(1, 1, common + Words{"1"}) + worker());
  const Words lines = places("torchrun", {2, 1});
  EXPECT_TRUE(ends_with(first, 0, {lines[0], lines[1]}));
  EXPECT_TRUE(ends_with(second, 0, {lines[2] + "10.77.0.2"}));
}

TEST_F(Torchrun, NodeZeroMayBeGivenLocalhost) {
  const Words common{"--nnodes", "2", "--master-port", "29500", "--master-addr"};
  Process first(torchrun(0, 2, common + Words{"localhost", "--node-rank", "0"}) + worker());
  Process second(torchrun(1, 1, common + Words{"10.77.0.1", "--node-rank", "1"}) + worker());
  EXPECT_TRUE(ends_with(first, 0, {places("torchrun", {2, 1})[0] + "10.77.0.1"}));
  EXPECT_TRUE(ends_with(second, 0));
}

}  // namespace
}  // namespace rollcall::test
