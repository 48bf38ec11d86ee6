// What the library leaves alone, and what it leaves behind.
#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "cluster.h"

namespace rollcall::test {
namespace {

std::string contents_of(const std::string& path) {
  std::stringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::set<std::string> entries_of(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

// The names of the files behind its shared, writable mappings.
Words shared_memory_of(const Process& process) {
  Words names;
  std::ifstream maps(concat("/proc/", process.pid(), "/maps"));
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" rw-s ") != std::string::npos) names.push_back(line.substr(line.find('/')));
  }
  return names;
}

TEST(AGoodGuest, ChangesNoSignalOrLimitAndLeavesNoThreadDescriptorOrMemory) {
  for (const bool with_loss : {false, true}) {
    Cluster job(3);
    Worker& guest = job.add(0);
    const std::string descriptors = concat("/proc/", guest.pid(), "/fd");
    guest.answer(guest.start("nothing"));  // ThreadSanitizer starts a thread of its own with the first other.
    const auto threads_of_library = [&] {
      return std::ranges::count_if(
          entries_of(concat("/proc/", guest.pid(), "/task")), [&](const std::string& id) {
            return contents_of(concat("/proc/", guest.pid(), "/task/", id, "/comm")).starts_with("rollcall");
          });
    };
    const std::string signals = guest.ask("signals").text;
    const auto open_before = entries_of(descriptors);
    const long threads_before = guest.status("Threads");
    job.join();
    for (const int rank : {0, 1, 2}) ASSERT_TRUE(job.all_do(concat("call ", rank)));
    EXPECT_EQ(guest.ask("signals").text, signals);
    EXPECT_GT(threads_of_library(), 0);
    EXPECT_NE(shared_memory_of(guest), Words());
    if (with_loss) job[2].signal(SIGKILL);
    job.start({1, 2}, "shutdown");
    EXPECT_TRUE(guest.ask("shutdown-allow-lost").is_ok());
    EXPECT_EQ(guest.ask("signals").text, signals);
    EXPECT_EQ(entries_of(descriptors), open_before);
    EXPECT_EQ(shared_memory_of(guest), Words());
    // A thread that has been joined may stay listed for a moment.
    await_condition("the threads to end",
                    [&] { return threads_of_library() == 0 && guest.status("Threads") <= threads_before; });
  }
}

TEST(AGoodGuest, SharesOnlyMemoryThatHasNoNameAndSoCannotOutliveAKill) {
  Cluster job(2, {{"ROLLCALL_TRANSPORT", "shm"}});
  job.join();
  job[0].start("push 1");
  job[1].await("being pushed to");
  for (const int rank : {0, 1}) {
    const Words names = shared_memory_of(job[rank]);
    EXPECT_FALSE(names.empty());
    for (const std::string& name : names) EXPECT_TRUE(name.starts_with("/memfd:")) << name;
  }
}

TEST(AGoodGuest, WritesNothingToStandardOutput) {
  const TemporaryFolder folder;
  const std::string output = folder.path() / "output";
  Cluster job(2);
  Worker guest({"sh", "-c", R"(exec "$0" >"$1")", built_program("scripted_worker"), output},
               {{"ROLLCALL_RANK", "0"},
                {"ROLLCALL_WORLD_SIZE", "2"},
                {"ROLLCALL_MASTER", concat("127.0.0.1:", job.master_port())},
                {"ROLLCALL_LOG", "trace"}});
  job.add(1).start("join");
  EXPECT_TRUE(guest.ask("join").is_ok());
  job[1].signal(SIGKILL);
  EXPECT_TRUE(guest.ask("shutdown").blames(1));
  guest.tell("0 return");
  EXPECT_TRUE(ends_with(guest, 0, {"[rollcall] [info]", "[rollcall] [warning]"}));
  EXPECT_EQ(contents_of(output), "");
}

TEST(AGoodGuest, LogsThroughTheApplicationsLogger) {
  Cluster job(2);
  job.join();
  job[0].ask("own-logger");
  job[1].signal(SIGKILL);
  job[0].await("the application's logger: worker 'worker1' (rank 1) is lost");
  EXPECT_EQ(job[0].count("[rollcall]"), 0);
}

class Exiting : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Transport, Exiting, testing::Values("shm", "tcp", "capnp"),
                         [](const auto& info) { return info.param; });

TEST_P(Exiting, WithoutShutdownUnderLoadNeitherHangsNorCrashes) {
  for (const char* way : {"0 return", "0 exit", "&0 exit"}) {
    Cluster job(3, {{"ROLLCALL_TRANSPORT", GetParam()}, {"ROLLCALL_TOKEN", "secret"}});
    job.join();
    ASSERT_TRUE(job.all_do("load"));
    for (const int rank : {1, 0, 2}) {
      const Stopwatch clock;
      job[rank].tell(way);
      EXPECT_TRUE(ends_with(job[rank], 0)) << way << " on rank " << rank;
      EXPECT_TRUE(clock.is_within(2s));
    }
  }
}

}  // namespace
}  // namespace rollcall::test
