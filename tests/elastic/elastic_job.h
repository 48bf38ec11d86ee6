#pragma once

#include <list>
#include <string>
#include <vector>

#include "failure/cluster.h"

namespace rollcall::test {

/// `rollcall store serve` on a port of its own.
class SeparateStore {
 public:
  SeparateStore();

  std::string url(const std::string& scheme = "tcp") const {
    return concat(scheme, "://", endpoint(), "?hosted=true");
  }
  std::string endpoint() const { return port_.endpoint(); }
  std::vector<std::string> keys() const;
  Worker& server() { return server_; }

 private:
  ReservedPort port_;
  Worker server_;  // For freeze(). It takes no commands.
};

/// The processes of elastic_worker.cpp that make up one elastic job.
class ElasticJob {
 public:
  /// Starts the founders, and returns once they have joined.
  ElasticJob(const std::string& master, int founders, const Environment& variables = {});

  /// Starts a process that knows only the master, with these variables on top. It has not joined.
  Worker& start(const Environment& variables = {});

  /// The same, and joins it. It is what [] gives for its rank from then on. Throws std::runtime_error if the
  /// worker does not answer `expected`, such as "worker1.1 has rank 1, late".
  Worker& add(const Environment& variables, const std::string& expected);

  /// Joins a process with the variables that the rank's founder had.
  Worker& replace(int rank, int incarnation);

  /// Kills the rank's process, and forgets it.
  void kill(int rank);

  /// Forgets the rank's process, which goes on running.
  void forget(int rank) { by_rank_.erase(rank); }

  /// Whether every worker reaches every other, and all then shut down and exit with 0.
  testing::AssertionResult works_to_the_end();

  Worker& operator[](int rank) { return *by_rank_.at(rank); }
  Environment founder(int rank) const;

 private:
  const int founders_;
  const Environment variables_;
  std::list<Worker> workers_;
  std::map<int, Worker*> by_rank_;
};

/// Whether the command succeeds with exactly this answer.
testing::AssertionResult says(Worker& worker, const std::string& command, const std::string& expected = "");

/// Repeats the command until it does.
void await_answer(Worker& worker, const std::string& command, const std::string& expected);

/// Rank 0 is killed and replaced, the next leader leaves and is replaced, a worker is added, and the job ends
/// in order.
void expect_a_job_to_outlive_its_leaders(const std::string& master);

}  // namespace rollcall::test
