#pragma once

#include <deque>
#include <string>

#include "support/command.h"

namespace rollcall::test {

/// Processes of scenario.cpp that make up one job.
class Scenario {
 public:
  Scenario(std::string name, int size, Environment variables = {})
      : name_(std::move(name)), variables_(std::move(variables)) {
    variables_["ROLLCALL_MASTER"] = port_.endpoint();
    variables_["ROLLCALL_WORLD_SIZE"] = std::to_string(size);
  }

  Process& start(int rank, Environment variables = {}) {
    variables.insert(variables_.begin(), variables_.end());
    variables["ROLLCALL_RANK"] = std::to_string(rank);
    return workers_.emplace_back(Words{built_program("rpc_scenario"), name_}, variables);
  }

  /// Starts every rank, and checks that each ends well, having written `words`.
  static void run(const std::string& name, int size, const Environment& variables, const Words& words = {}) {
    Scenario scenario(name, size, variables);
    for (int rank = 0; rank < size; ++rank) scenario.start(rank);
    for (Process& worker : scenario.workers_) {
      wait_while_it_writes(worker);
      EXPECT_TRUE(ends_with(worker, 0, words));
      EXPECT_EQ(worker.output().find("is lost"), std::string::npos) << worker.output();
    }
  }

 private:
  // A loaded machine is slow, so a long scenario reports its progress and only silence runs out of time.
  static void wait_while_it_writes(Process& worker) {
    for (;;) {
      const std::size_t written = worker.output().size();
      try {
        worker.wait(Duration(100));
        return;
      } catch (const std::runtime_error&) {
        if (worker.output().size() == written) throw;
      }
    }
  }

  std::string name_;
  ReservedPort port_;
  Environment variables_;
  std::deque<Process> workers_;
};

}  // namespace rollcall::test
