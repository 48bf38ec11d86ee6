#include "base/cpu.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <limits>

namespace rollcall::detail {
namespace {

constexpr double kNoQuota = std::numeric_limits<double>::infinity();

// "max" and -1, which both mean no limit, give no positive number.
double read_quota_of(const std::string& folder, bool is_version_2) {
  double quota = 0;
  double period = 0;
  if (is_version_2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kNoQuota;
}

}  // namespace

int count_usable_cores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

double read_cpu_quota(const std::string& root) {
  double least = kNoQuota;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Up to the top, which is also where a container finds its own group.
    for (;; path.erase(path.rfind('/'))) {
      least = std::min(least, read_quota_of(mount + path, is_version_2));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return least;
}

}  // namespace rollcall::detail
