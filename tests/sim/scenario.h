#pragma once

#include "world.h"

namespace rollcall::sim {

/// Runs the job and the faults that a seed stands for, to the end. Throws a Violation. `trace` may be null.
void run_seed(std::uint64_t seed, Tally& tally, std::ostream* trace);

/// Chooses a job's shape and its faults.
class Scenario {
 public:
  explicit Scenario(World& world);
  void run();

 private:
  Process& any_process();
  const Invariants::Job& first_job();
  Process& leader();  ///< Of the first job.
  Duration job_time() const { return (shape_.barriers + 3) * 2 * shape_.step_time; }
  bool all_have_joined() const;

  void run_until(const Condition& holds, TimePoint limit);
  void run_for(Duration length);
  void run_to_some_moment();
  void run_to_the_end(Duration longest_fault);

  void run_harmless_faults();
  Duration inject_harmless_fault();
  void run_one_loss();
  void run_takeover();
  void run_anything();
  void inject_any_fault(Duration length);

  // In elastic_scenarios.cpp.
  void run_elastic_case();
  void run_comings_and_goings();
  void run_replacements();
  void replace_one_worker();
  void replace_most_workers();
  void run_isolation();
  void run_store_outage();
  void run_whole_restart();
  void run_deaths_while_ending();
  void inject_elastic_fault(Duration length);
  Process& any_member();
  void require_only_lost(const Process* victim);
  void finish_without_surprise(Duration longest_fault, const std::vector<const Process*>& excused = {});

  World& world_;
  Timeline& time_ = world_.time;
  JobShape& shape_ = world_.shape;
};

}  // namespace rollcall::sim
