// Runs whole jobs of the membership machine under faults. docs/internals/failure-detection.md says what is
// checked.
#include <iostream>
#include <sstream>

#include "base/settings.h"
#include "scenario.h"

namespace {

using namespace rollcall::sim;

constexpr const char* kUsage = R"(usage: simulate seeds FIRST LAST      runs those seeds
       simulate for DURATION [FIRST]  runs as many seeds as fit
       simulate trace SEED            prints all that happens in one seed
       simulate replay FIRST LAST     checks that each seed gives the same trace twice
)";

// What went wrong, or "".
std::string try_seed(std::uint64_t seed, Tally& tally, std::ostream* trace) try {
  run_seed(seed, tally, trace);
  return "";
} catch (const std::exception& error) {
  return error.what();
}

int run_seeds(std::uint64_t first, std::uint64_t last, TimePoint deadline) {
  constexpr int kMostFailures = 10;
  Tally tally;
  int failures = 0;
  std::uint64_t seed = first;
  for (; seed <= last && failures < kMostFailures && Clock::now() < deadline; ++seed) {
    const std::string problem = try_seed(seed, tally, nullptr);
    if (problem.empty()) continue;
    ++failures;
    std::cout << "seed " << seed << " FAILED: " << problem << std::endl;
  }
  for (const auto& [what, count] : tally) std::cout << std::setw(12) << count << ' ' << what << '\n';
  std::cout << "seeds " << first << " to " << seed - 1 << ": " << failures << " failed\n";
  if (failures > 0) std::cout << "`simulate trace SEED` shows what happened\n";
  return failures == 0 && seed > first ? 0 : 1;
}

int trace_seed(std::uint64_t seed, std::ostream& out) {
  Tally tally;
  const std::string problem = try_seed(seed, tally, &out);
  out << (problem.empty() ? "passed" : "FAILED: " + problem) << '\n';
  return problem.empty() ? 0 : 1;
}

int replay_seeds(std::uint64_t first, std::uint64_t last) {
  std::string before;
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    std::ostringstream once;
    std::ostringstream again;
    trace_seed(seed, once);
    trace_seed(seed, again);
    if (once.str() == again.str() && std::exchange(before, once.str()) != before) continue;
    std::cout << "seed " << seed << " FAILED: it does not replay, or equals the seed before\n";
    return 1;
  }
  std::cout << "seeds " << first << " to " << last << " replay exactly\n";
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto seed_at = [&](std::size_t index) {
    return Setting{"a seed", words[index]}.as_integer(0, INT64_MAX);
  };
  const std::string verb = words.empty() ? "" : words[0];
  if (verb == "seeds" && words.size() == 3) return run_seeds(seed_at(1), seed_at(2), kNever);
  if (verb == "replay" && words.size() == 3) return replay_seeds(seed_at(1), seed_at(2));
  if (verb == "trace" && words.size() == 2) return trace_seed(seed_at(1), std::cout);
  if (verb == "for" && (words.size() == 2 || words.size() == 3)) {
    const TimePoint deadline = deadline_after(Setting{"the duration", words[1]}.as_duration());
    return run_seeds(words.size() == 3 ? seed_at(2) : 1, INT64_MAX, deadline);
  }
  std::cerr << kUsage;
  return 2;
} catch (const rollcall::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
