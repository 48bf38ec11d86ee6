#pragma once

#include <poll.h>

#include <deque>
#include <string>

#include "base/text.h"
#include "support/command.h"

// Jobs of status_worker, whose first lines list the steps of its scripts.
namespace rollcall::test {

using detail::concat;

/// Workers take a moment to get where their scripts lead, so this looks until it has seen all of `words`.
inline testing::AssertionResult shows(Words arguments, const Words& words,
                                      const Environment& variables = {}) {
  arguments.insert(arguments.begin(), "status");
  for (const auto deadline = detail::deadline_after(Duration(20));; ::poll(nullptr, 0, 20)) {
    const auto result = ends_with(Process(command(arguments), variables), 0, words);
    if (result || detail::Clock::now() > deadline) return result;
  }
}

/// Workers started by hand, in a store that rank 0 hosts unless the master says otherwise.
class ScriptedJob {
 public:
  explicit ScriptedJob(int size, Environment variables = {}) : variables_(std::move(variables)) {
    variables_.insert({{"ROLLCALL_WORLD_SIZE", concat(size)}, {"ROLLCALL_MASTER", port_.endpoint()}});
  }

  Process& start(int rank, const std::string& script) {
    variables_["ROLLCALL_RANK"] = concat(rank);
    return workers_.emplace_back(Words{built_program("status_worker"), script}, variables_);
  }

  std::string master() const { return port_.endpoint(); }

 private:
  ReservedPort port_;
  Environment variables_;
  std::deque<Process> workers_;
};

inline Words run_scripts(const Words& options, const Words& scripts) {
  Words words = command({"run", "-n", concat(scripts.size())});
  words.insert(words.end(), options.begin(), options.end());
  words.insert(words.end(), {"--", built_program("status_worker")});
  words.insert(words.end(), scripts.begin(), scripts.end());
  return words;
}

inline std::string master_of(Process& run) { return run.await("rollcall status --master "); }

}  // namespace rollcall::test
