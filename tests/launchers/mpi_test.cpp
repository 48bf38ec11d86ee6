// Open MPI's and MPICH's own launchers, with no address from the user.

#include <fstream>

#include "base/settings.h"
#include "launchers/launching.h"

namespace rollcall::test {
namespace {

struct MpiFamily {
  std::string name;
  std::string program;
  std::string library;
  std::string version{};
};

void PrintTo(const MpiFamily& family, std::ostream* out) { *out << family.name << family.version; }

// One of conda-forge's, which scripts/test installs.
MpiFamily from_conda(const std::string& name, const char* version, const char* program, const char* library) {
  const auto folder = detail::read_variable("ROLLCALL_MPI_PREFIXES");
  const std::string prefix =
      concat(folder ? folder->value : "$ROLLCALL_MPI_PREFIXES", '/', name, '-', version);
  return {name, concat(prefix, "/bin/", program), concat(prefix, "/lib/", library), version};
}

class Mpi : public testing::TestWithParam<MpiFamily> {
 protected:
  void SetUp() override {
    REQUIRE_PROGRAMS(GetParam().program);
    REQUIRE_NETWORK();
    network.emplace(3);
  }

  /// The launcher, started on host 0, with "host:count,..." for its hosts.
  Words mpirun(int count, const std::string& hosts = {}) const {
    const bool open_mpi = GetParam().name == "openmpi";
    Words words{GetParam().program, "-n", concat(count)};
    if (open_mpi) words = words + Words{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none"};
    if (!hosts.empty()) {
      words = words +
              (open_mpi
                   ? Words{"--host", hosts, "--mca",
                           GetParam().version.empty() ? "plm_rsh_agent" : "plm_ssh_agent", stand_in_for_ssh()}
                   : Words{"-hosts", hosts, "-launcher", "rsh", "-launcher-exec", stand_in_for_ssh()});
    }
    // The hosts share a file system, in which Open MPI would take other tests' folders for its own.
    return network->on(0, Words{"env", "TMPDIR=" + folder.path().string()} + words);
  }

  std::string stand_in_for_ssh() const {
    const std::filesystem::path path = folder.path() / "remote";
    std::ofstream script(path);
    script << "#!/bin/sh\nhost=$1; shift\n";
    for (const int host : {1, 2}) {
      script << "[ $host = " << Network::name(host) << " ] && exec";
      for (const std::string& word : network->on(host, {"sh", "-c", "\"$*\"\n"})) script << ' ' << word;
    }
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    return path;
  }

  TemporaryFolder folder;
  std::optional<Network> network;
};

TEST_P(Mpi, OneHostStaysOnLoopback) {
  EXPECT_TRUE(ends_with(Process(mpirun(3) + worker({"rounds=2"})), 0,
                        places(GetParam().name, {3}) + Words{"at 127.0.0.1"}));
  EXPECT_TRUE(examples_run_under(mpirun(3)));
}

TEST_P(Mpi, HostsMayHaveUnequalCounts) {
  Process job(mpirun(3, "host1:2,host2:1") + worker());
  EXPECT_TRUE(ends_with(job, 0, places(GetParam().name, {2, 1}) + Words{"at 10.77.0.2", "at 10.77.0.3"}));
}

TEST_P(Mpi, HostsMeetThoughRankZerosFirstAddressLeadsNowhere) {
  network->shell(1,
                 "ip link add pods type bridge; ip address add 10.88.0.1/24 dev pods; ip link set pods up; "
                 "ip route add default dev pods");
  // The launchers themselves are told which interface to use.
  const Words interface =
      GetParam().name == "mpich" ? Words{"-iface", "eth0"} : Words{"--mca", "oob_tcp_if_include", "eth0"};
  Process job(mpirun(3, "host1:2,host2:1") + interface + worker({"rounds=2"}));
  EXPECT_TRUE(ends_with(job, 0, places(GetParam().name, {2, 1}) + Words{"at 10.88.0.1"}));
}

TEST_P(Mpi, ASecondJobTakesAnotherPort) {
  Process first(mpirun(2) + worker({"hold"}));
  first.await("holding");
  EXPECT_NE(network->shell(0, "ss -Hltn").find("127.0.0.1:29500"), std::string::npos);
  EXPECT_TRUE(ends_with(Process(mpirun(2) + worker()), 0, places(GetParam().name, {2})));
  first.tell("");
  EXPECT_TRUE(ends_with(first, 0));
}

TEST_P(Mpi, MasterPortChoosesThePort) {
  Process job(mpirun(2) + worker({"hold"}), {{"MASTER_PORT", "29777"}});
  job.await("holding");
  EXPECT_NE(network->shell(0, "ss -Hltn").find("127.0.0.1:29777"), std::string::npos);
  job.tell("");
  EXPECT_TRUE(ends_with(job, 0));
}

TEST_P(Mpi, AProgramMayAlsoUseMpi) {
  for (const char* order : {"mpi-first=", "mpi-second="}) {
    Process job(mpirun(2) + worker({order + GetParam().library}));
    EXPECT_TRUE(ends_with(job, 0, places(GetParam().name, {2}) + Words{"MPI_Finalize done"})) << order;
  }
}

TEST_P(Mpi, ARankThatNeverJoinsIsATimeout) {
  const std::string script =
      "[ \"$PMI_RANK$PMIX_RANK\" = 1 ] && exec sleep 30; ROLLCALL_JOIN_TIMEOUT=1 exec \"$0\"";
  Process job(mpirun(2) + Words{"sh", "-c", script} + worker());
  EXPECT_NE(job.await("error: ").find("every rank of the MPI launcher"), std::string::npos);
  EXPECT_NE(job.wait(Duration(20)), 0);
}

INSTANTIATE_TEST_SUITE_P(Launchers, Mpi,
                         testing::Values(MpiFamily{"openmpi", "mpirun.openmpi", "libmpi.so.40"},
                                         MpiFamily{"mpich", "mpiexec.mpich", "libmpich.so.12"},
                                         from_conda("openmpi", "5", "mpirun", "libmpi.so.40"),
                                         from_conda("mpich", "5", "mpiexec", "libmpi.so.12")),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rollcall::test
