// A private Slurm cluster of two hosts.

#include <fstream>

#include "base/system.h"
#include "launchers/launching.h"

namespace rollcall::test {
namespace {

class Slurm : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_PROGRAMS("munged", "slurmctld", "slurmd", "srun", "salloc");
    REQUIRE_NETWORK();
    network.emplace(2);
    const std::string here = folder.path();
    std::filesystem::permissions(here, std::filesystem::perms(0755));
    std::ofstream(here + "/key") << detail::random_bytes(64);
    std::filesystem::permissions(here + "/key", std::filesystem::perms::owner_read);
    std::ofstream(here + "/slurm.conf") << concat(
        "ClusterName=test\nSlurmctldHost=host0\nSlurmUser=root\nAuthInfo=socket=", here, "/munge\n",
        "StateSaveLocation=", here, "\nSlurmctldPidFile=", here, "/ctld.pid\nSlurmdPidFile=", here,
        "/%n.pid\n", "SlurmdSpoolDir=", here,
        "/%n\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n",
        "MailProg=/bin/true\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n",
        "SlurmdParameters=config_overrides\nReturnToService=2\nNodeName=host[0-1] CPUs=8 State=IDLE\n",
        "PartitionName=all Nodes=ALL Default=YES State=UP\n");
    start(0, {"munged", "--foreground", "--force", "--socket", here + "/munge", "--key-file", here + "/key",
              "--pid-file", here + "/munge.pid", "--seed-file", here + "/seed"})
        .await("Created");
    start(0, {"slurmctld", "-D"}).await("Running as primary");
    for (const int host : {0, 1}) start(host, {"slurmd", "-D"}).await("slurmd started");
  }

  Words configured(int host, const Words& words) const {
    return network->on(host, Words{"env", "SLURM_CONF=" + (folder.path() / "slurm.conf").string()} + words);
  }

  // Each server has its own process ids, so that the daemons that slurmd leaves behind end with it.
  Process& start(int host, Words words) {
    words[0] = find_program(words[0]);
    return servers.emplace_back(configured(
        host, Words{"unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", "\"$@\" & wait", "sh"} +
                  words));
  }

  Words srun(const Words& options) const { return configured(0, Words{"srun", "--quiet"} + options); }

  TemporaryFolder folder;
  std::optional<Network> network;
  std::list<Process> servers;
};

TEST_F(Slurm, RunsStepsOnOneNode) {
  EXPECT_TRUE(ends_with(Process(srun({"-N1", "-n3"}) + worker({"rounds=2"})), 0,
                        places("slurm", {3}) + Words{"at 127.0.0.1"}));
  EXPECT_TRUE(ends_with(Process(srun({"-N1", "-n2", "--mpi=pmi2"}) + worker()), 0, places("slurm", {2})));
  EXPECT_TRUE(examples_run_under(srun({"-N1", "-n3"})));
}

TEST_F(Slurm, TwoStepsOfOneJobDoNotCollide) {
  // The first step waits for its input, which ends when the second step has.
  const std::string script =
      "mkfifo \"$1/up\"; { read -r line <\"$1/up\"; srun --overlap -n3 \"$0\" >&2; } | "
      "srun --overlap -n2 \"$0\" hold | while read -r line; do echo \"$line\"; [ \"$line\" != holding ] || "
      "echo >\"$1/up\"; done";
  Process job(configured(0, Words{"salloc", "-N1", "-n5", "sh", "-c", script} + worker({folder.path()})));
  EXPECT_TRUE(ends_with(job, 0, places("slurm", {2}) + places("slurm", {3})));
}

TEST_F(Slurm, RunsAcrossNodes) {
  EXPECT_TRUE(ends_with(Process(srun({"-N2", "-n3"}) + worker()), 0,
                        places("slurm", {2, 1}) + Words{"at 10.77.0.2"}));
  const Words agents = command({"run", "-n", "2", "--nnodes", "2", "--master", "host0:29500", "--"});
  EXPECT_TRUE(ends_with(Process(srun({"-N2", "-n2"}) + agents + worker()), 0, places("rollcall", {2, 2})));
}

TEST_F(Slurm, RunsAHeterogeneousStepWhoseRankZeroIsNotOnItsFirstHost) {
  const Words program = worker({"rounds=3"});
  Process job(configured(0, Words{"salloc", "-N2", "-n4", "srun", "--quiet", "-w", "host1", "-N1", "-n1"} +
                                program + Words{":", "-w", "host0", "-N1", "-n2"} + program));
  EXPECT_TRUE(ends_with(job, 0, places("slurm", {1, 2})));
}

TEST_F(Slurm, RunsAStepWhoseTasksAreInAnotherOrderThanItsHosts) {
  const std::string hosts = folder.path() / "hosts";
  std::ofstream(hosts) << "host1\nhost0\nhost0\n";
  Process job(srun({"-n3", "--distribution=arbitrary"}) + worker({"rounds=3"}), {{"SLURM_HOSTFILE", hosts}});
  EXPECT_TRUE(ends_with(job, 0, places("slurm", {1, 2})));
}

TEST_F(Slurm, AProgramThatIsTypedInAnInteractiveShellIsAJobOfOne) {
  std::string line;
  for (const std::string& word : srun({"-N1", "-n4", "--pty", "sh"})) line += concat('\'', word, "' ");
  Process terminal({"script", "-qec", line, "/dev/null"});
  terminal.tell(concat('\'', worker()[0], "'; srun --overlap -n2 '", worker()[0], "' </dev/null; exit"));
  EXPECT_TRUE(ends_with(terminal, 0, places("none", {1}) + places("slurm", {2})));
}

}  // namespace
}  // namespace rollcall::test
