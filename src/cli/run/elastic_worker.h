#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "cli/run/job.h"
#include "cli/run/output_relay.h"
#include "cli/run/report_socket.h"
#include "cli/run/stopper.h"
#include "cli/run/worker_launch.h"
#include "membership/view.h"
#include "rendezvous/report.h"

namespace rollcall::detail {

/// One process that an elastic `rollcall run` has started, until it is reaped. It has a report socket of its
/// own and knows itself in the job's log by its nonce, so no news of another process can be taken for its
/// own. For the supervisor's thread.
class ElasticWorker {
 public:
  /// Starts it. `title` is for messages, as in "rank 2". Throws SystemError.
  ElasticWorker(const Job& job, const NodeLayout& layout, int local_rank, std::string title,
                Variables variables, OutputRelay& output, Stopper& stopper);

  pid_t pid() const { return pid_; }

  /// Readable when it has reported something.
  int fd() const { return reports_.fd(); }

  /// Takes its reports, and compares them with the job's latest view, which may be null. Returns how many
  /// times it has joined since the last call.
  int update(const View* view);

  // All false for a program that does not use the library.
  bool has_joined() const { return has_joined_; }  ///< At any time.
  bool is_joining() const { return is_at(WorkerStage::joining); }
  bool is_in_job() const { return is_at(WorkerStage::joined) || is_at(WorkerStage::draining); }
  bool has_left() const { return !agents_.empty() && !is_joining() && !is_in_job(); }
  bool has_seen_draining() const;

  /// Has the stopper end it, with this signal first.
  void stop(int number);
  bool was_stopped() const { return was_stopped_; }

  /// Has it killed if the job has lost it and it does not exit by itself. Returns when to call this again.
  TimePoint advance();

  /// "rank 2 (pid 4121)".
  std::string name() const;

  /// What an exit with this status amounts to.
  Failure describe_failure(int wait_status) const;

 private:
  // One call of init_rpc. A process may make several, in turn or at once, and so may its children.
  struct Agent {
    std::uint64_t nonce;
    WorkerStage stage;
    int rank = -1;  // Known once the log has been seen to list it.
    bool has_seen_draining = false;
    std::optional<std::string> loss{};
    bool may_be_finishing = false;  // Whether that loss is only presumed, from the end of the job's log.
  };

  bool is_at(WorkerStage stage) const;
  void take_report(WorkerStage stage, std::uint64_t nonce);
  static void compare(Agent& agent, const View* view);
  bool counts(const Agent& agent) const;
  Duration patience_with(const Agent& lost) const;
  const Agent* find_lost() const;

  const Job& job_;
  Stopper& stopper_;
  const std::string title_;
  const ReportSocket reports_;
  pid_t pid_ = -1;
  std::vector<Agent> agents_;
  bool has_joined_ = false;

  TimePoint lost_at_ = kNever;
  bool was_stopped_ = false;
  bool was_killed_as_lost_ = false;
};

}  // namespace rollcall::detail
