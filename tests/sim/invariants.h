#pragma once

#include <map>
#include <set>

#include "membership/records.h"
#include "membership/view.h"
#include "timeline.h"

namespace rollcall::sim {

struct World;
struct Process;

/// Who is in a job after some entries of its log. It shares no code with the views that it is compared to.
struct Standing {
  struct Place {
    int incarnation = 0;
    bool is_empty = false;
  };

  explicit Standing(int founders);
  void follow(const LogEntry& entry);
  bool is_alive(int rank) const { return places.contains(rank) && !places.at(rank).is_empty; }

  std::map<int, Place> places;
  int leader = 0;
  std::uint64_t term = 1;
  View::Phase phase = View::Phase::running;
};

/// Watches all that happens, and throws a Violation when a promise is broken.
class Invariants {
 public:
  /// What is true of one generation.
  struct Job {
    explicit Job(int founders) : standing(founders) {}

    LogEntries log = founding_entries();
    Standing standing;                               ///< After the whole log.
    std::map<int, std::vector<Process*>> holders;    ///< By rank, and then by incarnation.
    std::map<int, TimePoint> lost_at;                ///< By rank, for places that are empty through a loss.
    std::map<std::string, int> ranks_by_name;        ///< Of latecomers.
    std::map<std::uint64_t, std::uint64_t> writers;  ///< By term.

    /// Whether the first barrier has opened or failed.
    bool is_start_decided = false;

    /// The followers that were still waiting when the first barrier failed in a way that ends the job.
    std::set<int> bystanders;
  };

  explicit Invariants(World& world) : world_(world) {}

  /// Tells of a fault that may keep a process from answering for that long. Null stands for every process.
  void note_impairment(const Process* victim, Duration length, bool causes_resets);

  /// Each of these is called before the change.
  void on_view(const Process& process, const View& next);
  void on_write(const Process& writer, const std::string& key, const std::string* value);

  /// After a step that has published views.
  void after_new_views(const Process& process);

  void on_barrier_passed(const Process& process);
  void on_connection(const Process& caller, const Process& callee);

  Job& job(const std::string& generation);

  /// Null until the job knows that process.
  Process* find_member(const std::string& generation, const ProcessId& process);

 private:
  struct Impairment {
    const Process* victim;
    TimePoint start;
    TimePoint end;
    bool causes_resets;
  };

  void check_log(const std::string& generation, const LogEntries& entries, bool may_be_new);
  void check_new_entry(const std::string& generation, const LogEntry& entry);
  static void note_failed_start(Job& job);
  void check_arrival(Job& job, const LogEntry& entry);
  void check_draining(const Job& job) const;
  void check_nobody_has_work(const Job& job) const;
  void check_announcement(const Process& writer, const std::string* value);
  void check_deletion(const Process& writer, const std::string& generation, const std::string& key);
  void check_head(const std::string& generation, const std::string& value);
  bool has_cause_to_lose(const Process& victim, const std::string& generation) const;
  Duration longest_impairment(const Process& victim, bool only_resets, Duration gap) const;

  World& world_;
  std::vector<Impairment> impairments_;  // By their start.
  std::map<std::string, Job> jobs_;      // By generation.
};

}  // namespace rollcall::sim
