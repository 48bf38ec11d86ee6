#pragma once

#include <list>

#include "base/text.h"
#include "support/command.h"
#include "support/network.h"

#ifdef ROLLCALL_HAS_EXAMPLES
#include "examples/small_dataset.h"
#endif

namespace rollcall::test {

using detail::concat;

inline Words operator+(Words front, const Words& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

inline Words worker(const Words& options = {}) { return Words{built_program("launched_worker")} + options; }

/// What the workers print when hosts 0, 1... have these many each, and ranks are given out host by host.
inline Words places(const std::string& launcher, const std::vector<int>& counts, int attempt = 0) {
  int world_size = 0;
  for (const int count : counts) world_size += count;
  Words lines;
  for (std::size_t host = 0; host < counts.size(); ++host) {
    for (int local = 0; local < counts[host]; ++local) {
      lines.push_back(concat(launcher, " attempt ", attempt, " rank ", lines.size(), '/', world_size,
                             " local ", local, '/', counts[host], " host ", host, '/', counts.size(),
                             " at "));
    }
  }
  return lines;
}

/// Whether the examples succeed under a launcher, which must start at least two workers.
inline testing::AssertionResult examples_run_under(const Words& launcher, const Environment& variables = {}) {
#ifdef ROLLCALL_HAS_EXAMPLES
  auto result = ends_with(Process(launcher + Words{built_program("hello")}, variables), 0, {"5\n"});
  if (!result) return result;
  result = ends_with(Process(launcher + Words{built_program("shutdown_coordination")}, variables), 0);
  if (!result) return result;
  const TemporaryFolder data;
  write_small_dataset(data.path(), 130);
  const Words training{built_program("parameter_server"), "--data", data.path(), "--batch-size", "25"};
  return ends_with(Process(launcher + training, variables), 0, {"accuracy"});
#else
  return ends_with(Process(launcher + worker(), variables), 0, {" rank 1/"});
#endif
}

}  // namespace rollcall::test
