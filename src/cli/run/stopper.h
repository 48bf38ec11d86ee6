#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/clock.h"
#include "cli/run/output_relay.h"
#include "cli/run/process_table.h"

namespace rollcall::detail {

/// Ends the processes of `rollcall run`: a signal first, and SIGKILL for those that are left after the grace
/// period. It logs every kill, and kills nothing that a debugger holds.
///
/// It deals in families: a child, its process group and their descendants. So a program keeps its grace when
/// the script that started it dies at once. For the supervisor's thread, which must be a subreaper.
class Stopper {
 public:
  Stopper(Duration grace, OutputRelay& output) : grace_(grace), output_(output) {}

  /// Sends the signal to that child's family, unless it has been asked to stop before. `name` is for
  /// messages.
  void stop(pid_t child, const std::string& name, int signal);

  /// The same with SIGTERM, for what is left of the group of a child that has been reaped. It says so.
  void stop_remains_of(pid_t child, const std::string& name);

  /// Kills that child's family without a grace period. `reason` follows its name, as in "which the job has
  /// lost".
  void kill(pid_t child, const std::string& name, const std::string& reason);

  /// From now until is_done(), also stops each orphan that this process adopts. Every running worker must
  /// have been given to stop().
  void stop_orphans(int signal);

  /// The same for when the workers have ended by themselves. It says what it stops.
  void stop_leftovers();

  /// Ends every grace period, those of orphans still to come too.
  void kill_all(const std::string& reason);

  /// Call it after reaping any child.
  void note_exit() { next_look_ = {}; }

  /// Sends the signals that are due. Returns when to call it again.
  TimePoint advance();

  /// Whether any of that child's family is left, as of the last advance().
  bool is_stopping(pid_t child) const { return stops_.contains(child); }
  bool is_done() const { return stops_.empty() && !orphans_; }

 private:
  struct Stop {
    std::string name;  // Empty for an orphan.
    int signal = 0;    // 0 once it has been sent.
    TimePoint kill_at = kNever;
    std::string reason{};  // Why it gets no grace, if it gets none.
    bool was_killed = false;
    bool was_held = false;

    void end_grace(const std::string& why);
  };

  struct Orphans {
    Stop stop;  // What each of them gets.
    TimePoint from{};
    bool are_unexpected = false;
  };

  void adopt_orphans(const ProcessTable& table, Orphans& orphans);
  bool advance(pid_t leader, Stop& stop, const ProcessTable& table);
  void signal_family(pid_t leader, const std::vector<ProcessEntry>& family, Stop& stop);
  bool is_held(const std::vector<ProcessEntry>& family, Stop& stop, const ProcessTable& table, bool to_kill);
  void kill_family(pid_t leader, const std::vector<ProcessEntry>& family, Stop& stop);

  const Duration grace_;
  OutputRelay& output_;
  std::map<pid_t, Stop> stops_;  // By the family's leader.
  std::optional<Orphans> orphans_;
  std::set<pid_t> out_of_reach_;  // They have become another user's, and must not be waited for.
  TimePoint next_look_{};
};

}  // namespace rollcall::detail
