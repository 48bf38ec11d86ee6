// Every test program starts here.
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace {

bool places_a_worker(std::string_view name) {
  constexpr std::array kForTests{"ROLLCALL_CHAOS_SEEDS",       "ROLLCALL_MPI_PREFIXES",
                                 "ROLLCALL_REGROUP_SEEDS",     "ROLLCALL_REQUIRE_ALL",
                                 "ROLLCALL_TEST_REPLACEMENTS", "ROLLCALL_TORCH_PREFIX"};
  constexpr std::array kStarts{"ROLLCALL_",     "RANK",       "WORLD_SIZE",  "LOCAL_",         "MASTER_",
                               "TORCHELASTIC_", "OMPI_COMM_", "MPI_LOCAL",   "PMI_",           "PMIX_",
                               "SLURM_",        "PADDLE_",    "FLAGS_stop_", "JOB_COMPLETION_"};
  return std::ranges::count(kForTests, name) == 0 &&
         std::ranges::any_of(kStarts, [name](const char* start) { return name.starts_with(start); });
}

// In a shell that belongs to a real job, the tests' workers would otherwise go to that job's master.
void forget_the_shells_job() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) {
    if (places_a_worker(name)) ::unsetenv(name.c_str());
  }
}

}  // namespace

int main(int argc, char** argv) {
  forget_the_shells_job();
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
